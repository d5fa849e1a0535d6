"""tfthaw serve. Options that TensorFlow Serving has are spelt as it spells them."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from tfthaw.cli import options, reading
from tfthaw.errors import InputError, UnsupportedError

if TYPE_CHECKING:
    from tfthaw.serve.config import ModelConfig

_SWITCHES = {f"--enable_batching={value}": ["--enable_batching"] for value in ("true", "1")}
_SWITCHES |= {f"--enable_batching={value}": [] for value in ("false", "0")}


class Command(TyperCommand):
    def __init__(self, *arguments: Any, **settings: Any) -> None:
        settings["rich_markup_mode"] = None  # Rich would cut the long names short
        super().__init__(*arguments, **settings)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Serving's switches also take a value."""
        return super().parse_args(ctx, [new for old in args for new in _SWITCHES.get(old.lower(), [old])])


def _option(name: str, metavar: str, help: str, **settings: Any) -> Any:
    return typer.Option(f"--{name}", metavar=metavar, help=help, **settings)


def serve(
    path: Annotated[
        Path | None, typer.Argument(metavar="MODEL", help="A model, or a folder of numbered versions of one.")
    ] = None,
    base_path: Annotated[Path | None, _option("model_base_path", "FOLDER", "A folder of numbered versions.")] = None,
    name: Annotated[str, _option("model_name", "NAME", "What clients call the model.")] = "default",
    config_file: Annotated[Path | None, _option("model_config_file", "FILE", "Serving's list of models.")] = None,
    host: Annotated[str, _option("host", "ADDRESS", "Where to listen; 0.0.0.0 is everywhere.")] = "127.0.0.1",
    rest_port: Annotated[int, _option("rest_api_port", "PORT", "For REST; 0 for none.", min=0, max=65535)] = 8501,
    grpc_port: Annotated[int, _option("port", "PORT", "For gRPC; 0 for none.", min=0, max=65535)] = 8500,
    enable_batching: Annotated[bool, _option("enable_batching", "", "Join concurrent requests.")] = False,
    batching_file: Annotated[Path | None, _option("batching_parameters_file", "FILE", "Tunes batching.")] = None,
    monitoring_file: Annotated[Path | None, _option("monitoring_config_file", "FILE", "The metrics' path.")] = None,
    poll: Annotated[
        float, _option("file_system_poll_wait_seconds", "SECONDS", "Between looks for versions; 0 for never.")
    ] = 1,
    config_poll: Annotated[
        float, _option("model_config_file_poll_wait_seconds", "SECONDS", "Between readings of the list of models.")
    ] = 0,
    timeout: Annotated[int, _option("rest_api_timeout_in_ms", "MS", "A request's time, gRPC's too.", min=1)] = 30000,
    body_bytes: Annotated[int, _option("max_request_bytes", "BYTES", "The largest request.", min=1, max=2**31 - 1)] = 64
    << 20,
    queue: Annotated[int, _option("max_queue", "COUNT", "The most requests in progress.", min=1)] = 1024,
    workers: Annotated[int | None, _option("rest_api_num_threads", "COUNT", "The most runs at once.", min=1)] = None,
    tags: Annotated[str | None, _option("saved_model_tags", "A,B", "The tags of the SavedModel's graph.")] = None,
    init: options.Init = None,
    device: options.Device = "cpu",
    threads: options.Threads = None,
) -> None:
    """Answer TensorFlow Serving's REST and gRPC clients."""
    import logging

    from tfthaw.kernels.cpu.runtime import pool

    try:
        from tfthaw.serve import config
        from tfthaw.serve.loading import Loader
        from tfthaw.serve.repository import Repository
        from tfthaw.serve.server import Chore, Server
        from tfthaw.serve.service import Service
    except ModuleNotFoundError as error:
        raise UnsupportedError(f"serving needs {error.name}: pip install 'tfthaw[serve]'") from None

    if rest_port == grpc_port:
        raise InputError("--rest_api_port and --port must differ")
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("tfthaw.serve").setLevel(logging.INFO)
    limits, batching = config.Limits(body_bytes, queue, timeout / 1000), None
    if enable_batching:
        batching = config.read_batching(batching_file) if batching_file else config.Batching()
    metrics_path = config.read_metrics_path(monitoring_file) if monitoring_file else config.METRICS_PATH

    def open_model(path: Path) -> Any:
        return reading.open_model(path, tags, init, device=device, threads=threads)

    configs = config.read_model_configs(config_file) if config_file and not path else [_lone(name, path, base_path)]
    if path and config_file:
        raise InputError("give MODEL or --model_config_file, and not both")
    repository = Repository(configs, Loader(open_model, limits).load)

    def read_configs_again() -> None:
        assert config_file is not None
        repository.configs = config.read_model_configs(config_file)
        if poll <= 0:
            repository.update()

    chores: list[Chore] = [(config_poll, read_configs_again)] if config_file and config_poll > 0 else []
    chores += [(poll, repository.update)] if poll > 0 else []
    service = Service(repository, limits, batching, workers or max(4, pool.default_threads()))
    Server(service, host, rest_port or None, grpc_port or None, chores, metrics_path).run()


def _lone(name: str, path: Path | None, base_path: Path | None) -> "ModelConfig":
    from tfthaw.serve.config import ModelConfig
    from tfthaw.serve.repository import versions_in

    if base_path and not path:
        return ModelConfig(name, base_path.expanduser())
    if base_path or not path:
        raise InputError("give one of MODEL, --model_base_path and --model_config_file")
    path = path.expanduser()
    return ModelConfig(name, path, versioned=path.is_dir() and bool(versions_in(path)))
