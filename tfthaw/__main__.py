from tfthaw.cli import main

main()
