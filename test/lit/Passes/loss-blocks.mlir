// RUN: autopar-opt %s --ap-annotate --ap-decompose --ap-factorize --ap-complete --ap-loss-blocks \
// RUN:   | FileCheck %s --check-prefix=BLOCKS
// RUN: autopar-opt %s --ap-annotate --ap-decompose --ap-factorize --ap-complete --ap-loss-blocks \
// RUN:   --ap-backward --ap-interleave-loss | FileCheck %s --check-prefix=ORDER

// Each rank has 6 rows, so there are two blocks with 3 of each rank's. They leave out the rows whose
// label is ignored.
// BLOCKS-LABEL: ap.entry @train
// BLOCKS: ap.dot "ak,nk,a->an" {{.*}}ap.loss_block = 0{{.*}} -> tensor<6x1024xf32>
// BLOCKS: ap.dot "ak,nk,a->an" {{.*}}ap.loss_block = 1{{.*}} -> tensor<6x1024xf32>
// BLOCKS-NOT: tensor<12x1024xf32>

// A block's gradient follows it at once, and no logits are computed twice.
// ORDER-LABEL: ap.entry @train
// ORDER-COUNT-1: ap.dot "ak,nk,a->an"
// ORDER-NOT: ap.dot
// ORDER: ap.dot "ak,an,a->nk"
// ORDER-NOT: ap.dot
// ORDER: ap.dot "ak,nk,a->an"
// ORDER-NOT: ap.dot
// ORDER: ap.dot "ak,an,a->nk"
// ORDER-NOT: ap.dot
// ORDER-LABEL: ap.entry @evaluate
module attributes {dist.strategy = "mesh: 'dp=2' loss_block_tokens: 4 optimizer {type: 'sgd'}"} {
  ap.global input @x : tensor<12x16xf32>
  ap.global input @labels : tensor<12xi64>
  ap.global parameter @head : tensor<1024x16xf32>
  ap.entry @train {
    %x = ap.read @x : tensor<12x16xf32>
    %head = ap.read @head : tensor<1024x16xf32>
    %logits = ap.linear %x, %head : (tensor<12x16xf32>, tensor<1024x16xf32>) -> tensor<12x1024xf32>
    %labels = ap.read @labels : tensor<12xi64>
    %loss = ap.cross_entropy mean %logits, %labels : (tensor<12x1024xf32>, tensor<12xi64>) -> tensor<f32>
    ap.output "loss", %loss : tensor<f32>
  }
}
