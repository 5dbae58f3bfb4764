// The peers in OpenCL C. Matrices are square.

kernel void hotspot(global const float* temp, global const float* power, global float* next, int n) {
    enum { B = 16, H = 2, CORE = B - 2 * H };
    local float s[B][B];
    const int ti = get_local_id(1), tj = get_local_id(0);
    const int i = get_group_id(1) * CORE - H + ti, j = get_group_id(0) * CORE - H + tj;
    const bool inside = i >= 0 && i < n && j >= 0 && j < n;
    const float p = inside ? power[i * n + j] : 0;
    float c = inside ? temp[i * n + j] : 0;
    bool live = inside;
    for (int h = 1; h <= H; ++h) {
        s[ti][tj] = c;
        barrier(CLK_LOCAL_MEM_FENCE);
        live = inside && ti >= h && ti < B - h && tj >= h && tj < B - h;
        if (live) {
            const float column = s[i > 0 ? ti - 1 : ti][tj] + s[i < n - 1 ? ti + 1 : ti][tj];
            const float row = s[ti][j > 0 ? tj - 1 : tj] + s[ti][j < n - 1 ? tj + 1 : tj];
            c += 0.5f * (p + (column - 2 * c) * 0.5f + (row - 2 * c) * 0.25f + (40 - c) * 0.125f);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (live) next[i * n + j] = c;
}

kernel void nbody(global const float4* bodies, global float* a, int n) {
    enum { TILE = 256 };
    local float4 tile[TILE];
    const int t = get_local_id(0), i = get_global_id(0);
    const float4 me = bodies[min(i, n - 1)];
    float x = 0, y = 0, z = 0;
    for (int first = 0; first < n; first += TILE) {
        if (first + t < n) tile[t] = bodies[first + t];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int j = 0; j < min((int)TILE, n - first); ++j) {
            const float dx = tile[j].x - me.x, dy = tile[j].y - me.y, dz = tile[j].z - me.z;
            const float inverse = rsqrt(0.01f + (dx * dx + dy * dy + dz * dz));
            const float pull = tile[j].w * inverse * inverse * inverse;
            x += dx * pull;
            y += dy * pull;
            z += dz * pull;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (i < n) vstore3((float3)(x, y, z), i, a);
}

kernel void transpose(global const float* a, global float* b, int n) {
    enum { TILE = 32 };
    local float tile[TILE][TILE + 1];
    const int ti = get_local_id(1), tj = get_local_id(0);
    const int top = get_group_id(1) * TILE, left = get_group_id(0) * TILE;
    for (int r = ti; r < TILE; r += 8)
        if (top + r < n && left + tj < n) tile[r][tj] = a[(top + r) * n + left + tj];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int r = ti; r < TILE; r += 8)
        if (left + r < n && top + tj < n) b[(left + r) * n + top + tj] = tile[tj][r];
}
