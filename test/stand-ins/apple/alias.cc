// An empty library. build.cmake sets its soname to one of Apple's paths, and links it to the actual stand-in.
