// An empty library. build.cmake gives it one of Apple's paths as its name, and links it to the real stand-in.
