// Stands in for libcuda on a machine with no GPU, and runs the kernels' own source on the host.
//
// It is as lazy as CUDA may be: queued work runs only when something that is ordered after it is
// waited for. So a missing wait shows as stale values, every time. It also checks contexts, the
// ends of allocations, and that nobody frees what another process has open.
//
// There are three GPUs. The third can reach no other, and MPI says that it takes GPU pointers on all
// ranks but the third, so that plans mix their routes. Loaded as libnvrtc too, it compiles nothing.

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <fcntl.h>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <sys/mman.h>
#include <unistd.h>
#include <vector>

#define __global__
#define __device__
#define __launch_bounds__(threads)
static struct { unsigned x; } threadIdx, blockIdx, blockDim;

namespace halo {
#include "../../src/halo/device/kernels.cu"
}
namespace command {
#include "../../cli/src/device/solver.cu"
}
namespace example {
#include "../../examples/heat_gpu/diffuse.cu"
}
namespace test {
#include "kernels.cu"
}

namespace {

enum { SUCCESS, INVALID_VALUE, OUT_OF_MEMORY, NO_DEVICE = 100, INVALID_CONTEXT = 201, NO_PEER_ACCESS = 217,
       INVALID_HANDLE = 400, NOT_FOUND = 500, NOT_READY = 600, CAPTURING = 900 };
constexpr int GPUS = 3, ISOLATED = 2, POISON = 0xA5;
constexpr size_t GUARD = 256, IPC_GRANULE = 2 << 20;

using Work = std::function<void()>;
using Kernel = std::function<Work(const void* argument)>;
struct Context { int ordinal; };
struct Stream { int ordinal; std::deque<Work> queue; size_t done; bool captures = false; };
struct Event { int ordinal; bool between_processes; Stream* stream; size_t until; };
struct Block { int ordinal; size_t bytes; int file; };
struct Handle { int process, file, ordinal; size_t bytes; char unused[40]; };
struct Copy3D {
    struct End { size_t x, y, z, level; int kind; void* host; char* device; void *array, *unused; size_t pitch, height; } from, to;
    size_t width, height, depth;
};

// They are never destroyed, since other threads may still call in while the process exits.
auto& lock = *new std::mutex;
auto& streams = *new std::deque<Stream>{{0, {}, 0}, {1, {}, 0}, {2, {}, 0}};
auto& blocks = *new std::map<char*, Block>;
auto& imports = *new std::map<char*, size_t>;
Context contexts[GPUS] = {{0}, {1}, {2}};
thread_local std::vector<Context*> current;
thread_local size_t launches, uploads, copies, largest_allocation = size_t(1) << 32;

template <typename Argument> Kernel kernel(void (*function)(Argument)) {
    return [=](const void* bytes) { return [=, argument = *(const Argument*)bytes] { function(argument); }; };
}

#define KERNEL(space, name) {#name, kernel(space::name)}
auto& kernels = *new std::map<std::string, Kernel>{
    KERNEL(halo, ndhalo_copy), KERNEL(halo, ndhalo_combine), KERNEL(command, rewrite), KERNEL(command, check),
    KERNEL(example, diffuse),  KERNEL(test, gate),           KERNEL(test, advance),
};

void require(bool holds, const char* rule) {
    if (!holds) fprintf(stderr, "the CUDA emulator requires that %s\n", rule), abort();
}

int setting(const char* name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }
int here() { return current.back()->ordinal; }
bool can_reach(int ordinal) { return ordinal == here() || (ordinal != ISOLATED && here() != ISOLATED); }
Stream* resolve(Stream* stream) { return (size_t)stream <= 2 ? &streams[here()] : stream; }
size_t end_of(Stream* stream) { return stream->done + stream->queue.size(); }
std::atomic<int>& importers(char* start, size_t bytes) { return *(std::atomic<int>*)(start + bytes + GUARD); }
char* map(int file, size_t bytes) { return (char*)mmap(0, bytes + 2 * GUARD, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0); }

void run(Stream* stream, size_t until) {
    for (; stream && stream->done < until; stream->done++) {
        stream->queue.front()();
        stream->queue.pop_front();
    }
}

int enqueue(Stream* stream, Work work) {
    if (resolve(stream)->ordinal != here()) return INVALID_HANDLE;
    resolve(stream)->queue.push_back(work);
    return SUCCESS;
}

const Block* block_around(const char* address) {
    auto after = blocks.upper_bound((char*)address);
    if (after == blocks.begin()) return nullptr;
    auto& [start, block] = *std::prev(after);
    return address < start + block.bytes ? &block : nullptr;
}

int allocate(char** start, size_t bytes, int ordinal) {
    if (bytes == 0) return INVALID_VALUE;
    if (bytes > largest_allocation) return OUT_OF_MEMORY;
    int file = bytes % IPC_GRANULE ? -1 : memfd_create("emulated GPU memory", MFD_CLOEXEC);
    require(file < 0 || ftruncate(file, bytes + 2 * GUARD) == 0, "the host has memory");
    *start = file < 0 ? (char*)aligned_alloc(GUARD, (bytes / GUARD + 2) * GUARD) : map(file, bytes);
    memset(*start, POISON, bytes + GUARD);
    blocks[*start] = {ordinal, bytes, file};
    return SUCCESS;
}

int release(char* start) {
    auto [ordinal, bytes, file] = blocks.at(start);
    for (size_t past = 0; past < GUARD; past++) require(start[bytes + past] == (char)POISON, "nothing writes past an allocation");
    require(file < 0 || importers(start, bytes) == 0, "memory is freed only once other processes have closed it");
    memset(start, POISON, bytes);
    if (file < 0) free(start);
    else munmap(start, bytes + 2 * GUARD), close(file);
    blocks.erase(start);
    return SUCCESS;
}

}  // namespace

#define IN_CONTEXT std::lock_guard guard(lock); if (current.empty()) return INVALID_CONTEXT

extern "C" {

int cuInit(unsigned) { return setting("EMULATED_GPUS", GPUS) ? SUCCESS : NO_DEVICE; }
int cuDriverGetVersion(int* version) { return *version = setting("EMULATED_DRIVER", 13000), SUCCESS; }
int cuGetErrorString(int, const char** text) { return *text = "an emulated error", SUCCESS; }
int cuDeviceGetCount(int* count) { return *count = setting("EMULATED_GPUS", GPUS), SUCCESS; }
int cuDeviceGet(int* device, int ordinal) { return *device = ordinal, SUCCESS; }
int cuDeviceGetName(char* name, int room, int) { return snprintf(name, room, "an emulator"), SUCCESS; }
int cuDeviceGetAttribute(int* value, int attribute, int) {
    int architecture = setting("EMULATED_ARCHITECTURE", 90), major_capability = 75;
    return *value = attribute == major_capability ? architecture / 10 : architecture % 10, SUCCESS;
}

int cuDevicePrimaryCtxRetain(Context** context, int device) { return *context = &contexts[device], SUCCESS; }
int cuCtxGetCurrent(Context** context) { return *context = current.empty() ? nullptr : current.back(), SUCCESS; }
int cuCtxSetCurrent(Context* context) { return current.resize(current.empty() ? 1 : current.size()), current.back() = context, SUCCESS; }
int cuCtxPushCurrent_v2(Context* context) { return current.push_back(context), SUCCESS; }
int cuCtxPopCurrent_v2(Context** context) { IN_CONTEXT; return *context = current.back(), current.pop_back(), SUCCESS; }
int cuCtxEnablePeerAccess(Context* peer, unsigned) { IN_CONTEXT; return can_reach(peer->ordinal) ? SUCCESS : NO_PEER_ACCESS; }
int cuCtxSynchronize() {
    IN_CONTEXT;
    for (Stream& stream : streams) if (stream.ordinal == here() && stream.captures) return CAPTURING;
    for (Stream& stream : streams) if (stream.ordinal == here()) run(&stream, end_of(&stream));
    return SUCCESS;
}

int cuStreamCreate(Stream** stream, unsigned) { IN_CONTEXT; return *stream = &streams.emplace_back(Stream{here(), {}, 0}), SUCCESS; }
int cuStreamDestroy_v2(Stream*) { return SUCCESS; }
int cuStreamGetCtx(Stream* stream, Context** context) { IN_CONTEXT; return *context = &contexts[resolve(stream)->ordinal], SUCCESS; }
int cuStreamIsCapturing(Stream* stream, int* status) { IN_CONTEXT; return *status = resolve(stream)->captures, SUCCESS; }
int cuStreamSynchronize(Stream* stream) { IN_CONTEXT; return run(resolve(stream), end_of(resolve(stream))), SUCCESS; }
int cuStreamWaitEvent(Stream* stream, Event* event, unsigned) {
    IN_CONTEXT;
    return enqueue(stream, [awaited = *event] { run(awaited.stream, awaited.until); });
}

int cuEventCreate(Event** event, unsigned flags) { IN_CONTEXT; return *event = new Event{here(), (flags & 4) != 0, nullptr, 0}, SUCCESS; }
int cuEventDestroy_v2(Event* event) { return delete event, SUCCESS; }
int cuEventRecord(Event* event, Stream* stream) {
    IN_CONTEXT;
    if (resolve(stream)->ordinal != event->ordinal) return INVALID_HANDLE;
    event->stream = resolve(stream), event->until = end_of(event->stream);
    // Another process cannot run our queue, so there the event has always passed.
    if (event->between_processes) run(event->stream, event->until);
    return SUCCESS;
}
int cuEventQuery(Event* event) {
    IN_CONTEXT;
    if (!event->stream || event->stream->done >= event->until) return SUCCESS;
    return run(event->stream, event->stream->done + 1), NOT_READY;
}
int cuIpcGetEventHandle(Handle*, Event* event) { return event->between_processes ? SUCCESS : INVALID_HANDLE; }
int cuIpcOpenEventHandle(Event** event, Handle) { return cuEventCreate(event, 0); }

int cuMemAlloc_v2(char** start, size_t bytes) { IN_CONTEXT; return allocate(start, bytes, here()); }
int cuMemHostAlloc(char** start, size_t bytes, unsigned) { IN_CONTEXT; return allocate(start, bytes, -1); }
int cuMemFree_v2(char* start) { IN_CONTEXT; return release(start); }
int cuMemFreeHost(char* start) { IN_CONTEXT; return release(start); }
int cuPointerGetAttributes(unsigned count, int* attributes, int** answers, char* address) {
    IN_CONTEXT;
    const Block* block = block_around(address);
    int memory_type = 2, kind = !block ? 0 : block->ordinal < 0 ? 1 : 2;
    for (unsigned at = 0; at < count; at++) *answers[at] = attributes[at] == memory_type ? kind : block ? block->ordinal : -2;
    return SUCCESS;
}
int cuIpcGetMemHandle(Handle* handle, char* start) {
    IN_CONTEXT;
    auto [ordinal, bytes, file] = blocks.at(start);
    return *handle = {getpid(), file, ordinal, bytes, {}}, file < 0 ? INVALID_VALUE : SUCCESS;
}
int cuIpcOpenMemHandle_v2(char** start, Handle handle, unsigned) {
    IN_CONTEXT;
    if (handle.process == getpid()) return INVALID_CONTEXT;
    if (!can_reach(handle.ordinal)) return NO_PEER_ACCESS;
    int file = open(("/proc/" + std::to_string(handle.process) + "/fd/" + std::to_string(handle.file)).c_str(), O_RDWR);
    require(file >= 0, "memory is opened only while its owner keeps it");
    *start = map(file, handle.bytes), close(file);
    return importers(*start, imports[*start] = handle.bytes)++, SUCCESS;
}
int cuIpcCloseMemHandle(char* start) {
    IN_CONTEXT;
    importers(start, imports.at(start))--;
    return munmap(start, imports.at(start) + 2 * GUARD), imports.erase(start), SUCCESS;
}

int cuMemsetD8Async(char* to, unsigned char value, size_t bytes, Stream* stream) {
    IN_CONTEXT;
    return enqueue(stream, [=] { memset(to, value, bytes); });
}
int cuMemcpyHtoDAsync_v2(char* to, const char* from, size_t bytes, Stream* stream) {
    IN_CONTEXT;
    return uploads++, enqueue(stream, [=] { memcpy(to, from, bytes); });
}
int cuMemcpyDtoHAsync_v2(char* to, const char* from, size_t bytes, Stream* stream) {
    IN_CONTEXT;
    return enqueue(stream, [=] { memcpy(to, from, bytes); });
}
int cuMemcpyAsync(char* to, const char* from, size_t bytes, Stream* stream) {
    IN_CONTEXT;
    return copies++, enqueue(stream, [=] { memcpy(to, from, bytes); });
}
int cuMemcpy3DAsync_v2(const Copy3D* described, Stream* stream) {
    IN_CONTEXT;
    return enqueue(stream, [copy = *described] {
        for (size_t z = 0; z < copy.depth; z++) for (size_t y = 0; y < copy.height; y++) {
            auto row = [&](const Copy3D::End& end) { return end.device + ((end.z + z) * end.height + end.y + y) * end.pitch + end.x; };
            memcpy(row(copy.to), row(copy.from), copy.width);
        }
    });
}

int cuModuleLoadData(Context** module, const void*) { IN_CONTEXT; return *module = current.back(), SUCCESS; }
int cuModuleGetFunction(Kernel** function, Context*, const char* name) {
    return kernels.count(name) ? (*function = &kernels.at(name), SUCCESS) : NOT_FOUND;
}
int cuLaunchKernel(Kernel* function, unsigned grid, unsigned, unsigned, unsigned threads, unsigned, unsigned, unsigned,
                   Stream* stream, void** arguments, void**) {
    IN_CONTEXT;
    launches++;
    // Backwards, since nothing may count on an order among threads.
    return enqueue(stream, [=, thread = (*function)(arguments[0])] {
        blockDim.x = threads;
        for (blockIdx.x = grid; blockIdx.x--;) for (threadIdx.x = threads; threadIdx.x--;) thread();
    });
}

int nvrtcVersion(int* major, int* minor) { return *major = 13, *minor = 0, SUCCESS; }
int nvrtcCreateProgram(void** program, ...) { return *program = nullptr, SUCCESS; }
int nvrtcDestroyProgram(void**) { return SUCCESS; }
int nvrtcCompileProgram(void*, ...) { return SUCCESS; }
int nvrtcGetNumSupportedArchs(int* count) { return *count = 1, SUCCESS; }
int nvrtcGetSupportedArchs(int* architectures) { return *architectures = 90, SUCCESS; }
int nvrtcGetCUBINSize(void*, size_t* bytes) { return *bytes = 1, SUCCESS; }
int nvrtcGetCUBIN(void*, char*) { return SUCCESS; }

int MPIX_Query_cuda_support() { return setting("OMPI_COMM_WORLD_RANK", setting("PMI_RANK", 0)) != ISOLATED; }

// For the tests of the emulated kind. All but the last concern the calling thread.
size_t emulated_launches(size_t) { return launches; }
size_t emulated_uploads(size_t) { return uploads; }
size_t emulated_copies(size_t) { return copies; }
size_t emulated_toggle_capture(size_t stream) { std::lock_guard guard(lock); return ((Stream*)stream)->captures ^= true; }
size_t emulated_largest_allocation(size_t bytes) { return std::swap(bytes, largest_allocation), bytes; }
size_t emulated_allocations(size_t) { std::lock_guard guard(lock); return blocks.size() + imports.size(); }
}
