#include "Keys.h"

#include "autopar/Strategy/Strategy.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"

namespace autopar {

static void refuseWith(const std::string &key, bool isGiven, const std::string &other,
                       const char *reason) {
  if (isGiven)
    throw Error(quote(key) + " cannot be used with " + other + ": " + reason);
}

static void completeLocalSgd(proto::Strategy &strategy, const Mesh &mesh) {
  const std::string key = "communication.local_sgd";
  refuseWith(key, strategy.communication().has_dgc(), "'communication.dgc'",
             "replicas that update alone send no gradients to compress");
  auto requireElementwise = [&](const std::string &type) {
    refuseWith(key, type != "sgd" && type != "adam" && type != "adamw", "optimizer " + quote(type),
               "use 'sgd', 'adam' or 'adamw'");
  };
  requireElementwise(strategy.optimizer().type());
  for (const proto::Optimizer &group : strategy.optimizer().groups())
    requireElementwise(group.type());
  refuseWith(key, strategy.has_sharding(), "'sharding'",
             "a replica that updates alone needs all of the state");
  requireReplicas(key, mesh);

  proto::LocalSgd &local = *strategy.mutable_communication()->mutable_local_sgd();
  local.set_k_steps(checkCount(key + ".k_steps", local.has_k_steps() ? local.k_steps() : 1, 1));
  local.set_begin_step(
      checkCount(key + ".begin_step", local.has_begin_step() ? local.begin_step() : 1, 0));
}

static void completeDgc(proto::Strategy &strategy, const Mesh &mesh) {
  const std::string key = "communication.dgc";
  const proto::Optimizer &optimizer = strategy.optimizer();
  const char *needsMomentum = "it needs 'sgd' with 'optimizer.momentum' above 0";
  refuseWith(key, optimizer.type() != "sgd", "optimizer " + quote(optimizer.type()), needsMomentum);
  refuseWith(key, optimizer.momentum() == 0, "a momentum of 0", needsMomentum);
  refuseWith(key, optimizer.nesterov(), "'optimizer.nesterov'", "it has a momentum of its own");
  refuseWith(key, optimizer.groups_size() > 0, "'optimizer.groups'",
             "all parameters share its momentum");
  const char *keepsOverflow = "an overflow would stay in the gradients that are held back; use "
                              "'bf16' without loss scaling";
  refuseWith(key, strategy.amp().dtype() == "f16", "'amp' in 'f16'", keepsOverflow);
  refuseWith(key, strategy.amp().has_init_loss_scaling(), "the loss scaling of 'amp'",
             keepsOverflow);
  refuseWith(key, optimizer.has_clip_norm(), "'optimizer.clip_norm'",
             "no rank sees the full gradient, so its norm is unknown");
  refuseWith(key, strategy.has_sharding(), "'sharding'",
             "each replica holds back a full gradient of its own");
  refuseWith(key, isMixed(strategy), "both 'cpu' and 'cuda' in 'target'",
             "the two round differently, so the updated weights would have to travel uncompressed");
  requireReplicas(key, mesh);

  proto::Dgc &dgc = *strategy.mutable_communication()->mutable_dgc();
  if (dgc.sparsity().empty())
    dgc.add_sparsity(0.999);
  for (double share : dgc.sparsity())
    checkNumber(key + ".sparsity", share, share >= 0 && share < 1, "of at least 0 and below 1");
  dgc.set_rampup_begin_step(checkCount(key + ".rampup_begin_step", dgc.rampup_begin_step(), 0));
  dgc.set_rampup_step(
      checkCount(key + ".rampup_step", dgc.has_rampup_step() ? dgc.rampup_step() : 1, 1));
}

/// ZeRO's buckets end with each repeated block. On GPUs a bucket is one call, so it takes all of
/// it.
static int64_t getDefaultBucket(const proto::Strategy &strategy, int64_t otherwise) {
  return hasGpus(strategy) && strategy.has_sharding() ? 1 << 30 : otherwise;
}

int64_t getBucketBytes(const proto::Strategy &strategy) {
  const proto::Communication &keys = strategy.communication();
  return keys.has_bucket_bytes() ? keys.bucket_bytes() : getDefaultBucket(strategy, 32 << 20);
}

int64_t getLastBucketBytes(const proto::Strategy &strategy) {
  const proto::Communication &keys = strategy.communication();
  if (keys.has_last_bucket_bytes())
    return keys.last_bucket_bytes();
  return std::min(getDefaultBucket(strategy, 1 << 20),
                  std::max<int64_t>(getBucketBytes(strategy), 1 << 20));
}

void completeCommunication(proto::Strategy &strategy, const Mesh &mesh) {
  requireOptimizer("'communication'", strategy);
  proto::Communication &keys = *strategy.mutable_communication();
  keys.set_bucket_bytes(
      checkCount("communication.bucket_bytes", getBucketBytes(strategy), 1, INT64_MAX));
  keys.set_last_bucket_bytes(
      checkCount("communication.last_bucket_bytes", getLastBucketBytes(strategy), 1, INT64_MAX));
  keys.set_fp32_allreduce(!keys.has_fp32_allreduce() || keys.fp32_allreduce());
  keys.set_nccl_comm_num(checkCount("communication.nccl_comm_num",
                                    keys.has_nccl_comm_num() ? keys.nccl_comm_num() : 1, 1));
  keys.set_hierarchical_allreduce(keys.hierarchical_allreduce());
  if (keys.has_ranks_per_machine()) {
    int64_t ranks = checkCount("communication.ranks_per_machine", keys.ranks_per_machine(), 1);
    if (mesh.getNumRanks() % ranks != 0)
      throw Error("'communication.ranks_per_machine' is " + std::to_string(ranks) +
                  ", which does not divide the number of ranks in 'mesh', " +
                  std::to_string(mesh.getNumRanks()));
  }
  if (keys.has_local_sgd())
    completeLocalSgd(strategy, mesh);
  if (keys.has_dgc())
    completeDgc(strategy, mesh);
}

} // namespace autopar
