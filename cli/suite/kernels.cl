// The OpenCL kernels, twins of those in gpu.cpp. The host defines TILE to suit the device.

kernel __attribute__((reqd_work_group_size(TILE * TILE, 1, 1)))
void triad(global float4* restrict out, global const float4* restrict a, global const float4* restrict b,
           float scale) {
  const size_t i = get_global_id(0);
  out[i] = a[i] + scale * b[i];
}

kernel __attribute__((reqd_work_group_size(TILE, TILE, 1)))
void product(global float* restrict out, global const float* restrict a, global const float* restrict b, uint n) {
  local float a_tile[TILE][TILE];
  local float b_tile[TILE][TILE];
  const uint x = get_local_id(0), y = get_local_id(1);
  const uint column = get_global_id(0), row = get_global_id(1);

  float sum = 0;
  for (uint tile = 0; tile < n / TILE; ++tile) {
    a_tile[y][x] = a[row * n + tile * TILE + x];
    b_tile[y][x] = b[(tile * TILE + y) * n + column];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint k = 0; k < TILE; ++k) sum += a_tile[y][k] * b_tile[k][x];
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  out[row * n + column] = sum;
}

kernel void tick(global float* counter) { *counter += 1; }
