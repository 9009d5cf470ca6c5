// An ordinary HIP program, which knows nothing of hotswap or of the pretend device. It prints what it computes.
#include <stdio.h>
#include <stdlib.h>

// What it needs of hip_runtime.h, which is not packaged with the runtime.
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __shared__ __attribute__((shared))
struct dim3 {
    unsigned x, y, z;
    dim3(unsigned x) : x(x), y(1), z(1) {}
};
enum { HOST_TO_DEVICE = 1, DEVICE_TO_HOST = 2 };
extern "C" {
int __hipPushCallConfiguration(dim3 grid, dim3 block, size_t lds_bytes = 0, void *stream = nullptr);
int hipLaunchKernel(const void *, dim3, dim3, void **, size_t, void *);
int hipMalloc(void *pointer, size_t);
int hipMemset(void *, int, size_t);
int hipMemcpy(void *, const void *, size_t, int kind);
int hipMemcpyToSymbol(const void *, const void *, size_t, size_t offset, int kind);
int hipGetLastError();
const char *hipGetErrorName(int);
}

constexpr int GROUPS = 3, GROUP_SIZE = 64, COUNT = GROUPS * GROUP_SIZE;

__device__ int weight;

// Adds two 64-bit values of its workgroup's part of the input. They are aligned to 4 bytes only, which A0 gets wrong.
__global__ void add_pairs(const int *input, long *sums) {
    extern __shared__ int words[];
    unsigned lane = __builtin_amdgcn_workitem_id_x();
    unsigned item = __builtin_amdgcn_workgroup_id_x() * __builtin_amdgcn_workgroup_size_x() + lane;
    words[lane] = input[item] * weight;
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
#ifdef __AMDGPU__
    long pair __attribute__((vector_size(16)));
    auto *address = (__attribute__((address_space(3))) int *)&words[lane % 32];
    asm volatile("ds_load_2addr_b64 %0, %1 offset1:3\ns_wait_dscnt 0" : "=v"(pair) : "v"(address) : "memory");
    sums[item] += pair[0] + pair[1];
#endif
}

static void check(int status) {
    if (status) {
        fprintf(stderr, "%s\n", hipGetErrorName(status));
        exit(1);
    }
}

int main() {
    int input[COUNT], three = 3, *device_input;
    long sums[COUNT], *device_sums;
    for (int index = 0; index < COUNT; index++) input[index] = index * index;
    check(hipMalloc(&device_input, sizeof input));
    check(hipMalloc(&device_sums, sizeof sums));
    check(hipMemcpy(device_input, input, sizeof input, HOST_TO_DEVICE));
    check(hipMemset(device_sums, 1, sizeof sums));
    check(hipMemcpyToSymbol(&weight, &three, sizeof three, 0, HOST_TO_DEVICE));
    add_pairs<<<GROUPS, GROUP_SIZE, GROUP_SIZE * sizeof(int)>>>(device_input, device_sums);
    check(hipGetLastError());
    check(hipMemcpy(sums, device_sums, sizeof sums, DEVICE_TO_HOST));
    for (long sum : sums) printf("%ld\n", sum);
}
