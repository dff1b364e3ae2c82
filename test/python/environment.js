import { join } from 'node:path';
import { pythonEnvironment } from '../support/install.js';

const REQUIREMENTS = [
  'torch==2.13.0',
  'transformers==5.27.1',
  'safetensors==0.8.0',
  'numpy>=2.2.5',
  process.platform === 'linux' ? 'mlx[cpu]==0.32.5' : 'mlx==0.32.5',
  'tinygrad==0.14.0',
  'ml_dtypes>=0.5',
  'uvloop>=0.21',
  'grpcio>=1.70',
  'pytest==9.2.0',
  'ruff==0.17.8',
  'mypy==2.5.0',
];

/** Installs the libraries and tools that the Python tests use, and returns the folder of their programs. */
export const pythonTools = () => join(pythonEnvironment('python', REQUIREMENTS), 'bin');
