// A block's threads as coroutines. Each warp runs alone up to the next barrier, which is the worst that a card may do,
// so a missing barrier gives a wrong result every time.
#pragma once
#include <cstdio>
#include <cstdlib>
#include <functional>

#include "shim.h"

using Work = std::function<void()>;

inline void require(bool holds, const char* rule) {
    if (holds) return;
    std::fprintf(stderr, "a rule of the card is broken: %s\n", rule);
    std::_Exit(1);
}

namespace fibres {
enum Stop { WARP_MEETS, BLOCK_MEETS, DONE };
// The stack pointers of those that are not running.
inline void *scheduler, *contexts[1024];
inline Stop stops[1024];
inline const Work* work;
// What the warp does as one, once all its lanes have come to it.
inline void (*instruction)();
inline bool last_warp_first = false;

// Leaves this stack for another. Windows has no swapcontext, and Linux's makes a system call each time.
constexpr unsigned SAVED_REGISTERS = 6;
[[gnu::naked, gnu::noipa, gnu::sysv_abi, gnu::no_sanitize_address]] static void switch_stacks(void** left, void* entered) {
    asm("push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15; mov %rsp, (%rdi); mov %rsi, %rsp;"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx; pop %rax; jmp *%rax");
}

inline void stop(Stop at) { stops[threadIdx.x] = at, switch_stacks(&contexts[threadIdx.x], scheduler); }

[[gnu::sysv_abi]] inline void start() { (*work)(), stop(DONE); }

// Returns whether the warp waits at a barrier, and has not ended.
inline bool run_warp(unsigned first) {
    while (true) {
        unsigned counts[3] = {};
        for (unsigned thread = first; thread < first + WARP; thread++) {
            if (stops[thread] != DONE) threadIdx.x = thread, switch_stacks(&scheduler, contexts[thread]);
            counts[stops[thread]]++;
        }
        if (counts[WARP_MEETS] == 0) return counts[BLOCK_MEETS] > 0;
        require(counts[WARP_MEETS] == WARP, "only some lanes came to an instruction of the whole warp");
        if (instruction) instruction(), instruction = nullptr;
    }
}

inline void run_block(const Work& kernel) {
    // The odd length keeps the stacks' tops from sharing lines of the cache.
    alignas(16) static void* stacks[1024][(1 << 13) + 40];
    require(blockDim.x % WARP == 0, "a block is not whole warps");
    work = &kernel;
    for (unsigned thread = 0; thread < blockDim.x; thread++) {
        // As if it had switched away just before `start`, with the stack aligned as a call leaves it.
        void** entry = std::end(stacks[thread]) - 2;
        *entry = reinterpret_cast<void*>(start), contexts[thread] = entry - SAVED_REGISTERS;
        stops[thread] = BLOCK_MEETS;
    }
    for (bool waits = true; waits;) {
        waits = false;
        for (unsigned first = 0; first < blockDim.x; first += WARP) waits |= run_warp(last_warp_first ? blockDim.x - WARP - first : first);
    }
}
}  // namespace fibres

void __syncthreads() { fibres::stop(fibres::BLOCK_MEETS); }
void __syncwarp() { fibres::stop(fibres::WARP_MEETS); }
