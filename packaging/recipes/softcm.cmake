# Runs CTest's tests on softcm. Include it after enable_testing(). Both functions let pass the bugs
# in softcm.known, at the top of the source tree, which may be empty.
find_program(SOFTCM softcm REQUIRED)
set(SOFTCM_FLAGS --require-rdma --known ${CMAKE_SOURCE_DIR}/softcm.known)

# add_rdma_test(NAME COMMAND [ARGUMENT...]) runs a command under the checker.
function(add_rdma_test name)
  add_test(NAME ${name} COMMAND ${SOFTCM} run --private ${SOFTCM_FLAGS} -- ${ARGN})
endfunction()

# add_rdma_sweep(NAME COMMAND [ARGUMENT...]) sweeps it. `ctest -LE sweep` leaves the sweeps out.
function(add_rdma_sweep name)
  add_test(NAME ${name} COMMAND ${SOFTCM} sweep ${SOFTCM_FLAGS} --budget 10m --out ${name} -- ${ARGN})
  set_tests_properties(${name} PROPERTIES LABELS sweep)
endfunction()
