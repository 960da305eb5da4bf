//! A planted race of each kind, beside the synchronisation that mends it.

use crate::faults::{FAILED, check, launcher};
use crate::support::Gpu;

#[track_caller]
fn race(body: &str, words: &str) {
    check(body, FAILED, words);
}

#[test]
fn two_writers() {
    race("out[bug ? i & ~1 : i] = t;", "race: thread 1 uses offset 0, which thread 0 wrote");
    race("out[bug ? i & ~32 : i] = t;", "race: thread 32 uses offset 0, which thread 0 wrote");
    race("out[bug ? t : i] = t;", "which another block wrote");
}

#[test]
fn neighbouring_bytes_do_not_conflict() {
    race("((char*)out)[i >> bug] = t;", "race");
    race("((short*)out)[i] = t; if (bug && i == 0) in[0] = ((volatile float*)out)[0];", "which thread 1 wrote");
}

#[test]
fn a_narrow_read_of_a_wide_write() {
    let body = "if (i < 32) ((float4*)out)[i] = {1, 2, 3, 4};
        if (i == 40 && (bug ? out : in)[7] == 9) __trap();";
    race(body, "thread 40 uses offset 28, which thread 1 wrote");
}

#[test]
fn a_missing_barrier() {
    let start = "__shared__ float s[64]; s[t] = 0; __syncthreads();";
    race(&format!("{start} s[t] = t; if (!bug) __syncthreads(); out[i] = s[t ^ 32];"), "which thread 0 read");
    let overwrites = "out[i] = s[t & 31]; if (!bug) __syncthreads(); if (t >= 32) s[t & 31] = 1;";
    race(&format!("{start} {overwrites}"), "other threads of the block read");
    race("in[i] = t; if (!bug) __syncthreads(); out[i] = in[i ^ 1];", "which thread 1 wrote");
}

#[test]
fn a_barrier_does_not_order_blocks() {
    race("in[i] = t; __syncthreads(); out[i] = in[bug ? t : i ^ 1];", "which another block wrote");
    race(
        "out[i] = in[bug ? 0 : blockIdx.x]; __syncthreads(); if (i == 64) in[1 - bug] = 1;",
        "which another block read",
    );
}

#[test]
fn a_warp_is_not_in_lockstep() {
    race("dynamic[t] = t; if (!bug) __syncwarp(); out[i] = dynamic[t ^ 1];", "race");
    race("out[i] = in[i & ~31]; if (!bug) __syncwarp(); if (t % 32 == 31) in[i - 31] = 1;", "other threads");
}

#[test]
fn syncwarp_orders_its_own_lanes_only() {
    race("dynamic[t] = t; __syncwarp(0xffu << (t & 24)); out[i] = dynamic[t ^ 4 << bug];", "which thread 8 wrote");
    race("in[i] = t; __syncwarp(); out[i] = in[i ^ 16 << bug];", "race");
}

#[test]
fn order_passes_from_one_syncwarp_to_the_next() {
    let body = "if (t == 0) dynamic[0] = 1;
        if (t < 2 && !bug) __syncwarp(3);
        if (t == 1 || t == 2) __syncwarp(6);
        if (t == 2) out[i] = dynamic[0];
        __syncwarp();";
    race(body, "which thread 0 wrote");
}

#[test]
fn atomics_conflict_with_plain_accesses_only() {
    race("atomicAdd(in, 1); if (bug && i == 127) out[0] = in[0];", "race");
    race("if (bug && i == 0) in[0] = 0; atomicAdd(in, 1);", "which thread 0 read or wrote");
    let start = "if (t == 0) dynamic[0] = 0; __syncthreads();";
    race(&format!("{start} atomicAdd(dynamic, 1); if (!bug) __syncthreads(); out[i] = dynamic[0];"), "race");
}

#[test]
fn the_last_block_may_read_what_the_others_fenced() {
    let body = "__shared__ bool last;
        out[i] = t;
        if (!bug) __threadfence();
        __syncthreads();
        if (t == 0) last = atomicAdd((int*)in, 1) == 1;
        __syncthreads();
        if (last) in[64 + t] = out[t];
        if (last && t == 0) in[0] = 0;";
    race(body, "which another block wrote");
}

#[test]
fn the_read_only_cache_does_not_see_the_launchs_stores() {
    race("in[i] = t; __syncthreads(); out[i] = bug ? __ldg(in + (i ^ 1)) : in[i ^ 1];", "read-only cache");
}

#[test]
fn the_check_can_be_turned_off() {
    if crate::support::is_alone("races::the_check_can_be_turned_off", &[("GPU_SIM_RACES", "0")]) {
        assert_eq!(launcher(&Gpu::new(), "out[0] = t;")(0), Ok(()));
    }
}
