// The two kernels that run every call on a GPU. `abi.rs` mirrors the structs and the constants.
//
// Threads never talk to each other, so the tests can also run this file on the host.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

enum : u32 { THREADS = 256, UNROLL = 4, TILE = THREADS * UNROLL, MAX_FIELDS = 32 };
enum : u32 { OPAQUE, UNSIGNED, SIGNED, REAL, COMPLEX, HALF, BFLOAT16, LOGICAL };
enum : u32 { COPY, PLUS, MAX, MIN, MULTIPLIES };
enum : u32 { CLEARS = 1, NEGATES = 2, HAS_VALUE = 4, VARIES = 8 };
enum : u32 { POSITION_BITS = 44 };

struct Divisor { u32 value, magic, shift; };

// Where the entries of one end lie: in a grid, or at `start` plus an index.
struct Walk {
    u64 start;
    i64 row_stride, plane_stride;
    const u32* indices;
    Divisor width, rows;
    u32 first, buffer;
};

struct Job {
    Walk to, from;
    u32 entries, negates, first_wall, walls, first_in_patch, has_twin;
};

struct Tile { u32 job, first; };

// `from` holds a position, its buffer above that, and at the top whether to negate.
struct Pair { u64 to, from; };

struct Wall { u64 flags, value_offset; };

struct Field {
    u8* cells;
    // Tiles of jobs; or, without jobs, pairs that are sorted by their targets.
    const void* work;
    const Job* jobs;
    // Buffer zero is the cells, and the others are these.
    u8* const* messages;
    const Wall* walls;
    u64 pairs;
    u32 first_block, slices, entry_bytes;
    u8 unit_bytes, kind, op, unused;
};

struct Launch {
    Field fields[MAX_FIELDS];
    u64 count;
};

static_assert(sizeof(Job) == 152 && sizeof(Launch) == 2056, "as in abi.rs");

struct alignas(16) Value { u64 real, imaginary; };

__device__ inline u32 divide(u32 number, Divisor by) {
    return (u32)(((u64)number * by.magic) >> 31) >> by.shift;
}

__device__ inline u64 position(const Walk& walk, u32 entry) {
    entry += walk.first;
    if (walk.indices) return walk.start + walk.indices[entry];
    u32 row = divide(entry, walk.width), plane = divide(row, walk.rows);
    return walk.start + (entry - row * walk.width.value) +
           (row - plane * walk.rows.value) * walk.row_stride + plane * walk.plane_stride;
}

__device__ inline u8* buffer(const Field& field, u32 number) {
    return number ? field.messages[number - 1] : field.cells;
}

// A thread's share of a tile. It works on units, the equal parts of an entry: the unit `first`,
// and every `step`th after it, below `end`.
struct Share {
    u32 units;
    u64 first, step, end;

    __device__ Share(const Field& field, u32 block, u32 entries, u32 twins) {
        u32 lanes = THREADS >> twins;
        units = field.entry_bytes / field.unit_bytes;
        first = block % field.slices * lanes + (threadIdx.x >> twins);
        step = field.slices * lanes;
        end = (u64)entries * units;
    }

    __device__ u32 entry(u64 unit) const { return (u32)(units == 1 ? unit : unit / units); }
};

// A thread's job. Twins lie in each other's cache lines, so neighbouring threads take them in turn.
struct Assignment {
    Tile tile;
    u32 twins;
    const Job* job;

    __device__ Assignment(const Field& field, u32 block) {
        tile = ((const Tile*)field.work)[block / field.slices];
        twins = field.jobs[tile.job].has_twin;
        job = &field.jobs[tile.job + (threadIdx.x & twins)];
    }

    __device__ u32 entries() const {
        u32 left = job->entries - tile.first, most = TILE >> twins;
        return left < most ? left : most;
    }
};

// For entries of one unit. All loads go out before the first is waited for, and the two walks take
// turns in the registers, which lets more blocks run at once.
template <typename Unit> __device__ inline void copy_entries(const Assignment& own, const Unit* from, Unit* to) {
    const u32 first = own.tile.first + (threadIdx.x >> own.twins), step = THREADS >> own.twins, end = own.job->entries;
    Unit values[UNROLL];
    Walk walk = own.job->from;
#pragma unroll
    for (u32 turn = 0; turn < UNROLL; turn++) {
        if (first + turn * step < end) values[turn] = from[position(walk, first + turn * step)];
    }
    walk = own.job->to;
#pragma unroll
    for (u32 turn = 0; turn < UNROLL; turn++) {
        if (first + turn * step < end) to[position(walk, first + turn * step)] = values[turn];
    }
}

template <typename Unit> __device__ inline void copy(const Field& field, u32 block) {
    const Assignment own(field, block);
    const Unit* from = (const Unit*)buffer(field, own.job->from.buffer);
    Unit* to = (Unit*)buffer(field, own.job->to.buffer);
    if (field.entry_bytes == sizeof(Unit)) return copy_entries(own, from, to);
    const Share share(field, block, own.entries(), own.twins);
#pragma unroll 1
    for (u64 unit = share.first; unit < share.end; unit += share.step) {
        u32 entry = share.entry(unit), within = (u32)unit - entry * share.units;
        entry += own.tile.first;
        to[position(own.job->to, entry) * share.units + within] = from[position(own.job->from, entry) * share.units + within];
    }
}

template <typename To, typename From> __device__ inline To same_bits(From from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

// The bits of the `float` with a 16-bit number's value.
__device__ inline u32 widened(u32 kind, u32 bits) {
    if (kind == BFLOAT16) return bits << 16;
    u32 sign = bits >> 15 << 31, size = (bits & 0x7fff) << 13;
    return sign | (size >= 0x1f << 23 ? size | 0xff << 23 : same_bits<u32>(same_bits<float>(size) * 0x1p112f));
}

// The 16-bit number nearest to a `float`. Ties go to the even one.
__device__ inline u32 narrowed(u32 kind, u32 bits) {
    auto shortened = [](u32 value, u32 by) { return (value + (1 << (by - 1)) - 1 + (value >> by & 1)) >> by; };
    u32 sign = bits >> 31 << 15, size = bits & 0x7fffffff;
    if (size > 0xff << 23) return sign | 0x7fff;
    if (kind == BFLOAT16) return sign | shortened(size, 16);
    if (size >= (127 + 16) << 23) return sign | 0x7c00;
    if (size >= (127 - 14) << 23) return sign | shortened(size - (112 << 23), 13);
    // A half's last bit, if it is subnormal, is worth as much as that of a float from 0.5 to 1.
    return sign | (same_bits<u32>(same_bits<float>(size) + 0.5f) - same_bits<u32>(0.5f));
}

// Arithmetic on units whose type is known only at run time. It follows the host's, bit for bit.
struct Number {
    u32 kind, bytes, has_two_parts;

    __device__ Number(const Field& field) {
        kind = field.kind;
        has_two_parts = kind == COMPLEX || field.unit_bytes == 16;
        bytes = field.unit_bytes >> has_two_parts;
    }

    __device__ u64 load_part(const u8* at) const {
        return bytes == 8 ? *(const u64*)at : bytes == 4 ? *(const u32*)at : bytes == 2 ? *(const u16*)at : *at;
    }

    __device__ void store_part(u8* at, u64 part) const {
        if (bytes == 8) *(u64*)at = part;
        else if (bytes == 4) *(u32*)at = (u32)part;
        else if (bytes == 2) *(u16*)at = (u16)part;
        else *at = (u8)part;
    }

    __device__ Value load(const u8* at) const {
        return {load_part(at), has_two_parts ? load_part(at + bytes) : 0};
    }

    __device__ void store(u8* at, Value value) const {
        store_part(at, value.real);
        if (has_two_parts) store_part(at + bytes, value.imaginary);
    }

    __device__ Value negated(Value value) const {
        u64 sign = 1ull << (8 * bytes - 1);
        return kind == SIGNED ? Value{-value.real, 0} : Value{value.real ^ sign, value.imaginary ^ sign};
    }

    template <typename Real, typename Bits> __device__ Value combine_reals(u32 op, Value a, Value b) const {
        auto real = [](u64 wide) { return same_bits<Real>((Bits)wide); };
        auto bits = [](Real real) { return (u64)same_bits<Bits>(real); };
        Real x = real(a.real), y = real(b.real), xi = real(a.imaginary), yi = real(b.imaginary);
        switch (op) {
        case PLUS: return {bits(x + y), bits(xi + yi)};
        case MAX: return y > x || y != y ? b : a;
        case MIN: return y < x || y != y ? b : a;
        default: return kind != COMPLEX ? Value{bits(x * y), 0} : Value{bits(x * y - xi * yi), bits(x * yi + xi * y)};
        }
    }

    __device__ Value combine_halves(u32 op, Value a, Value b) const {
        Value wide = {widened(kind, a.real), 0};
        u32 result = combine_reals<float, u32>(op, wide, {widened(kind, b.real), 0}).real;
        if (op == MAX || op == MIN) return result == wide.real ? a : b;
        return {narrowed(kind, result), 0};
    }

    __device__ Value combine(u32 op, Value current, Value incoming) const {
        if (op == COPY) return incoming;
        if (kind == HALF || kind == BFLOAT16) return combine_halves(op, current, incoming);
        if (kind == LOGICAL) {
            return {op == PLUS || op == MAX ? current.real || incoming.real : current.real && incoming.real, 0};
        }
        if (kind == REAL || kind == COMPLEX) {
            return bytes == 8 ? combine_reals<double, u64>(op, current, incoming)
                              : combine_reals<float, u32>(op, current, incoming);
        }
        // At the top of a word, with the sign flipped, integers of every type compare alike.
        auto order = [&](Value value) { return value.real << (64 - 8 * bytes) ^ (u64)(kind == SIGNED) << 63; };
        switch (op) {
        case PLUS: return {current.real + incoming.real, 0};
        case MAX: return order(incoming) > order(current) ? incoming : current;
        case MIN: return order(incoming) < order(current) ? incoming : current;
        default: return {current.real * incoming.real, 0};
        }
    }
};

__device__ inline void combine_jobs(const Field& field, u32 block) {
    const Assignment own(field, block);
    const Job job = *own.job;
    const Share share(field, block, own.entries(), own.twins);
    const Number number(field);
    for (u64 unit = share.first; unit < share.end; unit += share.step) {
        u32 entry = share.entry(unit), within = ((u32)unit - entry * share.units) * field.unit_bytes;
        entry += own.tile.first;
        u8* target = buffer(field, job.to.buffer) + position(job.to, entry) * field.entry_bytes + within;
        Value value = number.load(buffer(field, job.from.buffer) + position(job.from, entry) * field.entry_bytes + within);
        if (job.negates) value = number.negated(value);
        for (u32 passed = 0; field.walls && passed < job.walls; passed++) {
            Wall wall = field.walls[job.first_wall + passed];
            if (wall.flags & CLEARS) value = {0, 0};
            if (wall.flags & NEGATES) value = number.negated(value);
            if (wall.flags & HAS_VALUE) {
                u64 along = wall.flags & VARIES ? (u64)(job.first_in_patch + entry) * field.entry_bytes : 0;
                Value given = number.load((const u8*)field.walls + wall.value_offset + along + within);
                value = wall.flags & CLEARS ? given : number.combine(PLUS, given, value);
            }
        }
        number.store(target, field.op == COPY ? value : number.combine(field.op, number.load(target), value));
    }
}

// The thread of a target's first pair takes all its pairs, in order.
__device__ inline void combine_pairs(const Field& field, u32 block) {
    const Pair* pairs = (const Pair*)field.work;
    u64 tile_start = (u64)(block / field.slices) * TILE, left = field.pairs - tile_start;
    const Share share(field, block, left < TILE ? (u32)left : TILE, 0);
    const Number number(field);
    for (u64 unit = share.first; unit < share.end; unit += share.step) {
        u32 entry = share.entry(unit), within = ((u32)unit - entry * share.units) * field.unit_bytes;
        u64 at = tile_start + entry, to = pairs[at].to;
        if (at > 0 && pairs[at - 1].to == to) continue;
        u8* target = field.cells + to * field.entry_bytes + within;
        Value value = number.load(target);
        for (; at < field.pairs && pairs[at].to == to; at++) {
            u64 from = pairs[at].from, source = from & ((1ull << POSITION_BITS) - 1);
            const u8* start = buffer(field, (u32)(from << 1 >> (POSITION_BITS + 1)));
            Value incoming = number.load(start + source * field.entry_bytes + within);
            value = number.combine(field.op, value, from >> 63 ? number.negated(incoming) : incoming);
        }
        number.store(target, value);
    }
}

__device__ inline u32 field_of_block(const Launch& launch) {
    u32 number = (u32)launch.count - 1;
    while (launch.fields[number].first_block > blockIdx.x) number--;
    return number;
}

// For jobs that only move bytes.
extern "C" __global__ void __launch_bounds__(THREADS) ndhalo_copy(const Launch launch) {
    const Field field = launch.fields[field_of_block(launch)];
    u32 block = blockIdx.x - field.first_block;
    switch (field.unit_bytes) {
    case 16: return copy<Value>(field, block);
    case 8: return copy<u64>(field, block);
    case 4: return copy<u32>(field, block);
    case 2: return copy<u16>(field, block);
    default: return copy<u8>(field, block);
    }
}

// For everything else: ops, walls and repeated targets.
extern "C" __global__ void __launch_bounds__(THREADS) ndhalo_combine(const Launch launch) {
    const Field field = launch.fields[field_of_block(launch)];
    u32 block = blockIdx.x - field.first_block;
    if (field.jobs) combine_jobs(field, block);
    else combine_pairs(field, block);
}
