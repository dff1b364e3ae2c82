// Slow tests call these in a `before` hook to install their dependencies.
export {
  cacheFolder,
  condaEnvironment,
  debianPackages,
  findConda,
  npmPackages,
  pythonEnvironment,
} from '../../scripts/lib/install.mjs';
