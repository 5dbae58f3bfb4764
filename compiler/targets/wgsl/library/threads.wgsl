// What threads do together.

// One of krn's sub-groups is `lanes` consecutive lanes of the hardware's, of which the caller's is `own`.
fn shuffled(word: u32, lane: u32, own: u32, lanes: u32) -> u32 {
    return subgroupShuffle(word, (own & ~(lanes - 1)) | (lane & (lanes - 1)));
}
fn votes(condition: bool, own: u32, lanes: u32) -> vec2u {
    let words = subgroupBallot(condition);
    let word = select(select(words.x, words.y, own >= 32), select(words.z, words.w, own >= 96), own >= 64);
    return vec2u((word >> (own & 31 & ~(lanes - 1))) & (0xffffffffu >> (32 - lanes)), 0);
}

// Gives back a value that all the group's threads have, in a form that WGSL knows to be uniform.
var<workgroup> agreement: vec2u;
fn agreed(value: vec2u, thread: u32) -> vec2u {
    if thread == 0 { agreement = value; }
    return workgroupUniformLoad(&agreement);
}
