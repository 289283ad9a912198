// RUN: autopar-opt %s --split-input-file --verify-diagnostics --ap-decompose

// expected-error @+1 {{dist.strategy}}
module attributes {dist.strategy = "seed: 'one'"} {
  ap.entry @train {}
}
