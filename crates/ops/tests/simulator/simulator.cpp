// A GPU on the CPU, for tests. Under the driver's file name, and those of cuBLAS, cuBLASLt and cuDNN if they are wanted,
// it answers in their place, so that our host code runs from end to end, with our own kernels unchanged.
//
// It is strict where a real card would be wrong in silence: fresh and freed memory is NaN, an operand must lie within
// a live allocation and be as aligned as was promised, and a capture keeps the driver's rules. It follows our reading
// of NVIDIA's headers, so it shows nothing about the real libraries, nor about speed.
#include "../kernels/instructions.h"
//
#include "card.h"
//
#include "candle_kernels.h"
#include "our_kernels.h"
//
#include "blas.h"
#include "dnn.h"
#include "driver.h"
