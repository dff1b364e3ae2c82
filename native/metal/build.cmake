# metal.node opens Apple's frameworks at run time and needs no SDK. On other systems it is built only for the tests.
if(CMAKE_JS_INC AND (APPLE OR FARBUF_TESTS))
  file(GLOB metal_sources CONFIGURE_DEPENDS native/metal/*.cc native/bindings/metal/*.cc)
  farbuf_addon(metal ${metal_sources})
endif()
