# Chains in index notation, and so std.chain.
set(chains ${KRN_PYTHON} tests/chains/run.py --krn $<TARGET_FILE:krn>)
krn_command_test(chains.cpu ${chains} --plans sm_90 plain causal window paged ranged shut* no_* entropy nearest cross_entropy
                 gated joined documents biased quantised repeat* by_hand gradient little_memory* failure.* note.*)
krn_command_test(chains.cuda ${chains} --device cuda --sizes large)
# No simulator has wgmma, so those kernels are only compiled, and assembled where ptxas exists.
set(inspect $<TARGET_FILE:krn> inspect tests/chains/forms.krn)
set(on_hopper m=600 n=600 --target sm_90 --emit stats)
krn_command_test(chains.sm_90.teams ${inspect} plain b=1 h=1 ${on_hopper})
krn_command_test(chains.sm_90.twins ${inspect} twins b=16 ${on_hopper})
krn_command_test(chains.sm_90.slabs ${inspect} by_hand d=200 ${on_hopper})
krn_command_test(chains.hsa tests/simulate hsa ${chains} --device hsa --sizes small causal window paged ranged shut.f64 joined by_hand
                 documents failure.label)
krn_command_test(chains.ze tests/simulate ze ${chains} --device ze --sizes small nearest joined)
