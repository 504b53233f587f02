// The GPU intrinsics as their vendors describe them, for kernels that were compiled for this CPU.
// Each thread of a block is a coroutine, which runs until it must wait for others.
#undef _FORTIFY_SOURCE  // it forbids a jump to another stack; swapcontext would cost a system call each time
#include <setjmp.h>
#include <stdint.h>
#include <ucontext.h>

enum { MOST_THREADS = 1024, STACK_BYTES = 1 << 16, WHOLE_BLOCK = MOST_THREADS / 32 };

static jmp_buf scheduler, places[MOST_THREADS];
static char stacks[MOST_THREADS][STACK_BYTES], finished[MOST_THREADS];
static int32_t thread, threads, block, blocks, warp, offered[MOST_THREADS];
static int arrived[WHOLE_BLOCK + 1], rounds[WHOLE_BLOCK + 1], progress, started;
static void (*kernel)(int64_t *);
static int64_t *arguments;

static void pass(jmp_buf from, jmp_buf to) {
    if (!_setjmp(from)) _longjmp(to, 1);
}

static void meet(int group, int size) {
    int round = rounds[group];
    progress = 1;
    if (++arrived[group] == size) arrived[group] = 0, rounds[group]++;
    while (rounds[group] == round) pass(places[thread], scheduler);
}

static void serve(void) {
    for (;;) {
        pass(places[thread], scheduler);
        kernel(arguments);
        finished[thread] = progress = 1;
    }
}

static void start_thread(void) {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = stacks[thread = started++], .ss_size = STACK_BYTES};
    makecontext(&context, serve, 0);
    if (!_setjmp(scheduler)) setcontext(&context);
}

// Gives 1 if threads wait for others that never come.
int launch(void (*entry)(int64_t *), int64_t *words, int block_count, int thread_count, int width) {
    kernel = entry, arguments = words, blocks = block_count, threads = thread_count, warp = width;
    while (started < threads) start_thread();
    for (int group = 0; group <= WHOLE_BLOCK; group++) arrived[group] = 0;
    for (block = 0; block < blocks; block++) {
        for (thread = 0; thread < threads; thread++) finished[thread] = 0;
        do {
            progress = 0;
            for (thread = 0; thread < threads; thread++)
                if (!finished[thread]) pass(scheduler, places[thread]);
        } while (progress);
        for (thread = 0; thread < threads; thread++)
            if (!finished[thread]) return started = 0, 1;
    }
    return 0;
}

static int32_t *offer(int32_t word) {
    meet(thread / warp, warp);  // all have read the last offers
    offered[thread] = word;
    meet(thread / warp, warp);
    return &offered[thread - thread % warp];
}

static uint64_t votes(_Bool flag) {
    int32_t *flags = offer(flag);
    uint64_t bits = 0;
    for (int lane = 0; lane < warp; lane++) bits |= (uint64_t)flags[lane] << lane;
    return bits;
}

static int32_t dot(uint32_t a, uint32_t b, uint32_t total, int a_is_signed) {
    for (int at = 0; at < 32; at += 8)
        total += (a_is_signed ? (int8_t)(a >> at) : (uint8_t)(a >> at)) * (int8_t)(b >> at);
    return total;
}

int32_t nvvm_read_ptx_sreg_tid_x(void) { return thread; }
int32_t nvvm_read_ptx_sreg_ctaid_x(void) { return block; }
void nvvm_barrier0(void) { meet(WHOLE_BLOCK, threads); }
void nvvm_barrier_cta_sync_aligned_all(int32_t number) { nvvm_barrier0(); }
int32_t nvvm_idp4a_u_s(int32_t a, int32_t b, int32_t total) { return dot(a, b, total, 0); }
int32_t nvvm_vote_ballot_sync(uint32_t members, uint8_t flag) { return votes(flag & 1) & members; }

int32_t nvvm_shfl_sync_idx_i32(int32_t members, int32_t word, int32_t lane, int32_t last) {
    int32_t *words = offer(word);
    return members == -1 && (lane & 31) <= last ? words[lane & 31] : word;
}

int32_t amdgcn_workitem_id_x(void) { return thread; }
int32_t amdgcn_workgroup_id_x(void) { return block; }
void amdgcn_s_barrier(void) { meet(WHOLE_BLOCK, threads); }
int32_t amdgcn_sdot4(int32_t a, int32_t b, int32_t total, uint8_t clamps) { return dot(a, b, total, 1); }
uint64_t amdgcn_ballot_i64(uint8_t flag) { return votes(flag & 1); }
int32_t amdgcn_ds_bpermute(int32_t byte, int32_t word) { return offer(word)[byte >> 2 & 63]; }

// LLVM makes these of a permutation from a lane that it knows. A float16 travels in a float's register.
#define READ_LANE(suffix, type)                                \
    type amdgcn_readlane_##suffix(type x, int32_t lane) {      \
        union { type x; int32_t word; } both = {.x = x};       \
        both.word = offer(both.word)[lane & 63];               \
        return both.x;                                         \
    }
READ_LANE(i1, int32_t) READ_LANE(i8, int32_t) READ_LANE(i16, int32_t) READ_LANE(i32, int32_t)
READ_LANE(f16, float) READ_LANE(f32, float)
