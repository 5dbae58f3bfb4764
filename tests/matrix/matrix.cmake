# std.matrix, std.linalg and the attention example. With no patterns, run.py tries every path, type and layout.
set(matrix ${KRN_PYTHON} tests/matrix/run.py --krn $<TARGET_FILE:krn>)
krn_command_test(matrix.cpu ${matrix} matmul.automatic.f32.* matmul.automatic.bf16.to_f32 matmul.automatic.f64.rows
                 nested_batches stacked failing_finish attention.f32 solve.* contraction.*
                 computed.channels_*.f32 computed.for_*.f32 computed.nibbles.f16 computed.bytes.i32
                 computed.eight_bits.f8e4m3 computed.given.f32 computed.failing)
# The CPU's optimiser is slow on tiles that were sized for a GPU.
krn_command_test(matrix.streamed ${matrix} --flags=--no-optimise matmul.streamed.f32.rows matmul.streamed.f64.rows
                 matmul.small.f32.columns other_types.small)
krn_command_test(matrix.sanitized ${matrix} --sizes small "--flags=--sanitize --subgroup-size=32" attention.f32
                 solve.f32 solve.panels)
krn_command_test(matrix.cuda ${matrix} --device cuda --sizes large --jobs 4 matmul.automatic.* matmul.tiles.*16.*
                 matmul.streamed.f[36]* matmul.small.* other_types.* nested_batches stacked failing_finish
                 tiles.* attention.* solve.* contraction.* computed.*)
krn_command_test(matrix.hsa tests/simulate hsa ${matrix} --device hsa --sizes small tiles.* matmul.tiles.f64.columns
                 matmul.automatic.bf16.rows attention.bf16 solve.f32 contraction.layer contraction.heads
                 computed.channels_last.bf16 computed.byte_weights computed.gathered_bytes computed.byte_tiles)
krn_command_test(matrix.ze tests/simulate ze ${matrix} --device ze --sizes small matmul.automatic.f32.rows attention.f32
                 solve.f32 contraction.window computed.volume.f32)

# No simulator has these matrix units, so their code is only compiled, and assembled where ptxas exists.
foreach(target sm_75 sm_80 gfx1100 gfx1201)
  krn_command_test(matrix.${target} $<TARGET_FILE:krn> inspect docs/examples/attention.krn T=f16 D=16 --target ${target}
                   --emit stats --entry 0)
endforeach()
