add_library(fake_verbs SHARED adapter.cpp completions.cpp devices.cpp memory.cpp queue_pair.cpp requester.cpp
                              responder.cpp wire.cpp)
target_link_libraries(fake_verbs PRIVATE colldiag_options pthread)
set(versions ${CMAKE_CURRENT_SOURCE_DIR}/versions.map)
# Its threads may outlive a dlclose.
target_link_options(fake_verbs PRIVATE LINKER:--version-script=${versions} LINKER:-z,nodelete)
set_target_properties(fake_verbs PROPERTIES OUTPUT_NAME ibverbs SOVERSION 1 LINK_DEPENDS ${versions}
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/fake-verbs)
