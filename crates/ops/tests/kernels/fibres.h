// A block's threads as coroutines. Each warp runs alone up to the next barrier, which is the worst that a card may do,
// so a missing barrier gives a wrong result every time.
#pragma once
#include <ucontext.h>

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
inline ucontext_t scheduler, contexts[1024];
inline Stop stops[1024];
inline const Work* work;
// What the warp does as one, once all its lanes have come to it.
inline void (*instruction)();
inline bool last_warp_first = false;

inline void stop(Stop at) { stops[threadIdx.x] = at, swapcontext(&contexts[threadIdx.x], &scheduler); }

// Returns whether the warp waits at a barrier, and has not ended.
inline bool run_warp(unsigned first) {
    while (true) {
        unsigned counts[3] = {};
        for (unsigned thread = first; thread < first + WARP; thread++) {
            if (stops[thread] != DONE) threadIdx.x = thread, swapcontext(&scheduler, &contexts[thread]);
            counts[stops[thread]]++;
        }
        if (counts[WARP_MEETS] == 0) return counts[BLOCK_MEETS] > 0;
        require(counts[WARP_MEETS] == WARP, "only some lanes came to an instruction of the whole warp");
        if (instruction) instruction(), instruction = nullptr;
    }
}

inline void run_block(const Work& kernel) {
    alignas(16) static char stacks[1024][1 << 16];
    require(blockDim.x % WARP == 0, "a block is not whole warps");
    work = &kernel;
    for (unsigned thread = 0; thread < blockDim.x; thread++) {
        getcontext(&contexts[thread]);
        contexts[thread].uc_stack = {stacks[thread], 0, sizeof stacks[thread]}, contexts[thread].uc_link = &scheduler;
        makecontext(&contexts[thread], [] { (*work)(), stops[threadIdx.x] = DONE; }, 0);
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
