// RUN: autopar-opt %s --split-input-file --verify-diagnostics

!t = tensor<4xf32>
// expected-error @+1 {{needs an #ap.origin for 'ap.origin'}}
ap.global buffer @b : !t {ap.origin = "forward"}

// -----

!t = tensor<4xf32>
// expected-error @+2 {{one of: forward, backward, update}}
// expected-error @+1 {{failed to parse}}
ap.global buffer @b : !t {ap.origin = #ap.origin<forwards>}

// -----

!t = tensor<4xf32>
// expected-error @+1 {{unknown struct parameter name: modul}}
ap.global buffer @b : !t {ap.origin = #ap.origin<forward, modul = "a">}

// -----

!t = tensor<4xf32>
module attributes {ap.origin = #ap.origin<forward>} {
  // expected-error @+1 {{has no ap.origin, which its module requires}}
  ap.global buffer @b : !t
}

// -----

!t = tensor<4xf32>
// expected-error @+1 {{may have 'ap.state' only as a global, and as an #ap.state}}
ap.global optimizer @m : !t {ap.state = "momentum"}

// -----

!t = tensor<4xf32>
ap.global parameter @w : !t
// expected-error @+1 {{may have 'ap.state' only as a global}}
ap.entry @train attributes {ap.state = #ap.state<momentum of @w>} {}

// -----

!t = tensor<4xf32>
// expected-error @+2 {{one of: master, before_merge}}
// expected-error @+1 {{failed to parse}}
ap.global optimizer @m : !t {ap.state = #ap.state<expavg of @w>}

// -----

// expected-error @+2 {{mesh 'dp': expected name=size}}
// expected-error @+1 {{failed to parse}}
module attributes {dist.mesh = #dist.mesh<"dp">} {}

// -----

// expected-error @+1 {{cannot have the attribute dist.mesh = #dist.layout}}
module attributes {dist.mesh = #dist.layout<"[4]">} {}

// -----

!t = tensor<4xf32>
// expected-error @+2 {{layout '[4': expected ']' at the end}}
// expected-error @+1 {{failed to parse}}
ap.global buffer @b : !t {dist.layout = #dist.layout<"[4">}

// -----

!t = tensor<4xf32>
module attributes {dist.mesh = "dp=2"} {
  // expected-error @+1 {{unknown axis 'tp' in mesh 'dp=2'}}
  ap.global buffer @b : !t {dist.layout = #dist.layout<"[4:tp]">}
}

// -----

// expected-error @+2 {{unknown key 'mseh'; did you mean 'mesh'?}}
// expected-error @+1 {{failed to parse}}
module attributes {dist.strategy = #dist.strategy<"mseh: 'dp=2'">} {}

// -----

// expected-error @+2 {{'X0.0' is no action}}
// expected-error @+1 {{failed to parse}}
ap.entry @train attributes {dist.schedule = [#dist.schedule<"F0.0 X0.0">]} {}

// -----

// expected-error @+1 {{cannot have the attribute dist.schedule}}
ap.entry @train attributes {dist.schedule = ["F0.0"]} {}
