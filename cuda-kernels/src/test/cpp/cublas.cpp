// Emulates the few cuBLAS functions that gradwire calls, following their documentation. It adds in
// double precision, so like the real cuBLAS it gives different bits from gradwire's kernels.
#include <functional>

#include "standin.h"

extern "C" bool standInBlasWorks();
extern "C" bool standInIsOnDevice(const void* at, size_t bytes);
extern "C" int standInEnqueueProduct(void* stream, const std::function<bool()>& work);

enum Status { SUCCESS = 0, NOT_INITIALIZED = 1, INVALID_VALUE = 7, EXECUTION_FAILED = 13 };

struct Handle {
  void* stream;
};

EXPORT int cublasCreate_v2(Handle** handle) {
  return standInBlasWorks() ? (*handle = new Handle{}, SUCCESS) : NOT_INITIALIZED;
}

EXPORT int cublasDestroy_v2(Handle* handle) { return delete handle, SUCCESS; }
EXPORT int cublasSetStream_v2(Handle* handle, void* stream) { return handle->stream = stream, SUCCESS; }

static bool holds(const float* matrix, long rows, long columns, long leading) {
  return leading >= rows && standInIsOnDevice(matrix, ((columns - 1) * leading + rows) * sizeof(float));
}

// C = alpha op(A) op(B) + beta C, all column-major.
EXPORT int cublasSgemm_v2(Handle* handle, int transposesA, int transposesB, int m, int n, int k,
                          const float* alphaAt, const float* a, int lda, const float* b, int ldb,
                          const float* betaAt, float* c, int ldc) {
  if (m < 1 || n < 1 || k < 1 || transposesB || !holds(b, k, n, ldb) || !holds(c, m, n, ldc) ||
      !(transposesA ? holds(a, k, m, lda) : holds(a, m, k, lda))) {
    return INVALID_VALUE;
  }
  int code = standInEnqueueProduct(handle->stream, [=, alpha = *alphaAt, beta = *betaAt] {
    for (long j = 0; j < n; j++) {
      for (long i = 0; i < m; i++) {
        double sum = 0;
        for (long x = 0; x < k; x++) {
          sum += (double)a[transposesA ? i * lda + x : x * lda + i] * b[j * ldb + x];
        }
        c[j * ldc + i] = alpha * sum + (beta == 0 ? 0 : beta * c[j * ldc + i]);
      }
    }
    return true;
  });
  return code == 0 ? SUCCESS : EXECUTION_FAILED;
}
