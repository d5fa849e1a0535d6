// Elementwise maps, reductions and sliding windows.

// An item is an element. `Function::apply` is given its address in each operand, of which the result is the last.
template <class Function, int OPERANDS, int RANK> struct Map {
    i64 sizes[RANK];
    struct { i64 address, strides[RANK]; } operands[OPERANDS];  // strides are in bytes

    DEVICE void operator()(i64 item) const {
        i64 addresses[OPERANDS];
#pragma unroll
        for (int k = 0; k < OPERANDS; k++) addresses[k] = operands[k].address;
#pragma unroll
        for (int axis = RANK - 1; axis >= 0; axis--) {
            i64 index = axis ? peel(item, sizes[axis]) : item;
#pragma unroll
            for (int k = 0; k < OPERANDS; k++) addresses[k] += index * operands[k].strides[axis];
        }
        Function::apply(addresses);
    }
};

// From [outer, length, inner] to [outer, parts, inner]. A part is every parts-th element, so that neighbouring items
// read neighbouring addresses.
template <class In, class Sum, class Out, Combiner C> struct Reduce {
    Array<const In> x;
    Array<Out> out;
    i64 length, parts, inner, divisor;

    DEVICE void operator()(i64 item) const {
        i64 outer = item, column = peel(outer, inner), part = peel(outer, parts);
        i64 first = outer * length * inner + column;
        Sum sum = convert<Sum>(x[first + part * inner]);
        for (i64 k = part + parts; k < length; k += parts) sum = combine<C>(sum, convert<Sum>(x[first + k * inner]));
        if constexpr (C == ADD) {
            if (divisor != 1) sum = sum / (Sum)divisor;
        }
        out[item] = convert<Out>(sum);
    }
};

// The place of the first extreme along the middle axis of [outer, length, inner]. A NaN counts as the worst value.
template <class T, class Index, Combiner C> struct ArgReduce {
    Array<const T> x;
    Array<Index> out;
    i64 length, inner;

    DEVICE void operator()(i64 item) const {
        i64 outer = item, column = peel(outer, inner), first = outer * length * inner + column, place = 0;
        Wide<T> best = widen(x[first]);
        if constexpr (is_real<Wide<T>>) {
            if (best != best) best = __uint_as_float(C == MAX ? 0xFF800000 : 0x7F800000);
        }
        for (i64 k = 1; k < length; k++) {
            Wide<T> value = widen(x[first + k * inner]);
            if (C == MAX ? value > best : value < best) best = value, place = k;
        }
        out[item] = (Index)place;
    }
};

struct Axis {
    i64 size, places, window, stride, dilation, before;

    DEVICE i64 met(i64 place, i64 tap) const { return place * stride + tap * dilation - before; }
    // The taps from `first` to before `stop` meet the input, and not the padding.
    DEVICE i64 first(i64 place) const { return met(place, 0) < 0 ? (dilation - 1 - met(place, 0)) / dilation : 0; }
    DEVICE bool is_before_stop(i64 place, i64 tap) const { return tap < window && met(place, tap) < size; }
};

// Three spatial axes. Pixels are numbered through the whole batch, and taps through the window, in row-major order.
struct Window {
    Axis depth, height, width;

    template <class Visit> DEVICE void each_tap(i64 pixel, Visit visit) const {
        i64 image = pixel, x = peel(image, width.places), y = peel(image, height.places), z = peel(image, depth.places);
        for (i64 k = depth.first(z); depth.is_before_stop(z, k); k++)
            for (i64 j = height.first(y); height.is_before_stop(y, j); j++)
                for (i64 i = width.first(x); width.is_before_stop(x, i); i++)
                    visit((k * height.window + j) * width.window + i,
                          ((image * depth.size + depth.met(z, k)) * height.size + height.met(y, j)) * width.size +
                              width.met(x, i));
    }
};

// The rows [tap, channel] that make a convolution a matrix product. An item is a channel of an output pixel.
template <class T> struct Patches {
    Window window;
    Array<const T> x;
    Array<T> patches;
    i64 first_pixel, channels, taps;

    DEVICE void operator()(i64 item) const {
        i64 pixel = item, channel = peel(pixel, channels), row = pixel * taps, written = 0;
        window.each_tap(first_pixel + pixel, [&](i64 tap, i64 source) {
            for (; written < tap; written++) patches[(row + written) * channels + channel] = 0;
            patches[(row + written++) * channels + channel] = x[source * channels + channel];
        });
        for (; written < taps; written++) patches[(row + written) * channels + channel] = 0;
    }
};

// An item is an element of the output.
template <class T> struct GroupedConv {
    Window window;
    Array<const T> x, filter;
    Array<T> out;
    i64 channels, depth, outputs, outputs_per_group;

    DEVICE void operator()(i64 item) const {
        i64 pixel = item, output = peel(pixel, outputs), group = output;
        peel(group, outputs_per_group);
        T sum = 0;
        window.each_tap(pixel, [&](i64 tap, i64 source) {
            for (i64 k = 0; k < depth; k++)
                sum += x[source * channels + group * depth + k] * filter[(tap * depth + k) * outputs + output];
        });
        out[item] = sum;
    }
};

// The maximum or, with ADD, the mean. An item is an element of the output.
template <class T, Combiner C> struct Pool {
    Window window;
    Array<const T> x;
    Array<T> out;
    i64 channels, start_bits;

    DEVICE void operator()(i64 item) const {
        i64 pixel = item, channel = peel(pixel, channels), count = 0;
        T value = (T)__longlong_as_double(start_bits);
        window.each_tap(pixel, [&](i64, i64 source) {
            value = combine<C>(value, x[source * channels + channel]);
            count++;
        });
        out[item] = C == ADD ? value / (T)count : value;
    }
};
