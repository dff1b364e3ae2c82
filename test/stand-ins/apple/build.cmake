# Each stand-in's soname is Apple's path for that library, so once it is preloaded, dlopen of that path returns it.
if(NOT APPLE AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64")
  function(apple_stand_in name soname)
    add_library(apple_${name} SHARED ${ARGN})
    set_target_properties(apple_${name} PROPERTIES PREFIX "" OUTPUT_NAME ${name} NO_SONAME ON
                          LIBRARY_OUTPUT_DIRECTORY "$<1:${CMAKE_BINARY_DIR}/stand-ins/apple>")
    target_compile_options(apple_${name} PRIVATE -O1)
    target_link_options(apple_${name} PRIVATE -Wl,-soname,${soname} -Wl,--no-as-needed)
    target_link_libraries(apple_${name} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
  endfunction()

  set(here test/stand-ins/apple)
  function(apple_alias name soname behind)
    apple_stand_in(${name} ${soname} ${here}/alias.cc)
    target_link_options(apple_${name} PRIVATE $<TARGET_FILE:apple_${behind}>)
    add_dependencies(apple_${name} apple_${behind})
  endfunction()

  apple_stand_in(objc /usr/lib/libobjc.A.dylib ${here}/objc.cc ${here}/metal.cc ${here}/iosurface.cc)
  foreach(name Foundation CoreFoundation CoreGraphics Metal IOSurface)
    apple_alias(${name} /System/Library/Frameworks/${name}.framework/${name} objc)
  endforeach()

  apple_stand_in(rdma /usr/lib/librdma.dylib ${here}/rdma.cc)

  apple_stand_in(xnu xnu.so ${here}/xnu.cc ${here}/xnu_sockets.cc)

  # The engine, linked with macOS's platform code in place of Linux's. xnu.so redirects dlopen to it.
  if(TARGET engine)
    add_library(apple_platform OBJECT native/base/platform_macos.cc)
    target_compile_options(apple_platform PRIVATE -include ${CMAKE_SOURCE_DIR}/${here}/xnu.h)
    add_library(apple_engine SHARED $<TARGET_OBJECTS:engine> $<TARGET_OBJECTS:apple_platform>)
    set_target_properties(apple_engine PROPERTIES PREFIX "" OUTPUT_NAME engine SUFFIX .node
                          LIBRARY_OUTPUT_DIRECTORY "$<1:${CMAKE_BINARY_DIR}/stand-ins/apple>")
    target_link_libraries(apple_engine PRIVATE farbuf_engine)
  endif()

  add_executable(apple_break_rule ${here}/break_rule.cc native/metal/objc.cc)
  set_target_properties(apple_break_rule PROPERTIES OUTPUT_NAME break-rule
                        RUNTIME_OUTPUT_DIRECTORY "$<1:${CMAKE_BINARY_DIR}/stand-ins/apple>")
  target_compile_options(apple_break_rule PRIVATE -O0)
  target_link_libraries(apple_break_rule PRIVATE ${CMAKE_DL_LIBS})

  # A librdma that only re-exports the system's libibverbs, as Apple's does. An empty libibverbs satisfies the linker.
  apple_stand_in(empty_verbs libibverbs.so.1 ${here}/alias.cc)
  apple_alias(real_verbs /usr/lib/librdma.dylib empty_verbs)
endif()
