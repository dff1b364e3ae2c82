# gpunetio.node needs nothing of DOCA or CUDA to build: it declares their calls itself and embeds the committed PTX.
if(TARGET farbuf_cuda)
  file(GLOB gpunetio_sources CONFIGURE_DEPENDS native/gpunetio/*.cc)
  farbuf_embed_ptx(gpunetio_sources gpunetio kernels kKernelsPtx)
  farbuf_embed_ptx(gpunetio_sources gpunetio ping_pong kPingPongPtx)
  add_library(farbuf_gpunetio STATIC ${gpunetio_sources} native/verbs/job.cc)
  # Keep queue_pair.cc out of the unity build: it uses DOCA's `api` and `check`, and the other files use CUDA's.
  set_source_files_properties(native/gpunetio/queue_pair.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  target_link_libraries(farbuf_gpunetio PUBLIC farbuf_cuda)

  if(CMAKE_JS_INC)
    farbuf_addon(gpunetio native/bindings/gpunetio/addon.cc)
    target_link_libraries(gpunetio PRIVATE farbuf_gpunetio)
  endif()
endif()
