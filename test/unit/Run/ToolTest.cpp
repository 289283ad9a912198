#include "Tool.h"
#include "autopar/IO/Safetensors.h"

namespace autopar::test {
namespace {

TEST_F(RunToolTest, RunsOnceOverTheBatches) {
  for (const Shape &shape : {Shape{8}, Shape{2, 4}}) {
    saveBatches(shape);
    EXPECT_EQ(run(files), "step 1  loss 37\nstep 2  loss 14\n");
  }
}

TEST_F(RunToolTest, WrapsAroundAndWritesTheWeights) {
  EXPECT_THAT(run(files + "--steps 3 --lr=1 --output trained"), HasSubstr("step 3  loss 31\n"));
  SafetensorsFile file(folder / "trained");
  ASSERT_EQ(file.getTensors().size(), 2U);
  EXPECT_STREQ(file.getTensors()[0].name, "embed");
  EXPECT_STREQ(file.getTensors()[1].name, "table");
  const auto *embed = static_cast<const float *>(file.getTensors()[0].tensor.data);
  EXPECT_THAT(std::vector(embed, embed + 5), testing::ElementsAre(-1, -1, 2, 7, 12));
}

TEST_F(RunToolTest, WritesAndReadsAHuggingFaceFolder) {
  std::filesystem::create_directory(folder / "tuned");
  run(files + "--output tuned");
  run(files + "--output file");
  EXPECT_EQ(readFile(folder / "tuned/model.safetensors"), readFile(folder / "file"));
  saveTensors(folder / "tuned/model.safetensors", PickWeights().list);
  EXPECT_EQ(run("model --weights tuned --batches batches"), run(files));
}

TEST_F(RunToolTest, Evaluates) {
  EXPECT_THAT(run(files + "--evaluate --steps 3"), HasSubstr("step 3  loss 37\n"));
}

TEST_F(RunToolTest, DescribesItself) {
  EXPECT_THAT(run("--help"), HasSubstr("usage: autopar-run"));
  EXPECT_THAT(run("--version"), testing::MatchesRegex("autopar-run [0-9.]+\n"));
}

TEST_F(RunToolTest, RefusesBadArguments) {
  EXPECT_THAT(run("", 1), HasSubstr("the executable is missing"));
  EXPECT_THAT(run("model --weights weights", 1), HasSubstr("--batches is missing"));
  for (const auto &[arguments, error] : std::vector<std::pair<std::string, std::string>>{
           {"--step 3", "did you mean '--steps'?"},
           {"--steps", "--steps needs a value"},
           {"--output --steps 3", "--output needs a value"},
           {"--output= trained", "--output needs a value"},
           {"--shuffle 99999999999999999999", "it must be at most"},
           {"--steps 0", "--steps is '0'"},
           {"--steps 2.5", "--steps is '2.5'"},
           {"--steps 1 --steps 2", "given twice"},
           {"--lr -1", "--lr is '-1'"},
           {"--lr nan", "--lr is 'nan'"},
           {"--evaluate=no", "takes no value"},
           {"--evaluate --lr 1", "no meaning with --evaluate"},
           {"--output absent/trained", "cannot write 'absent/trained'"},
           {"other", "unexpected argument 'other'"},
       })
    EXPECT_THAT(run(files + arguments, 1), HasSubstr(error));
}

TEST_F(RunToolTest, RefusesBadFiles) {
  EXPECT_THAT(run("weights --weights weights --batches batches", 1), HasSubstr("weights"));
  EXPECT_THAT(run("model --weights model --batches batches", 1),
              HasSubstr("model: not a valid safetensors file"));
  saveBatches({7});
  EXPECT_THAT(run(files, 1), HasSubstr("batches: input 'ids' has shape [7]"));
  saveBatches({8}, "idz");
  EXPECT_THAT(run(files, 1), HasSubstr("did you mean 'ids'?"));
  saveTensors(folder / "batches", {});
  EXPECT_THAT(run(files, 1), HasSubstr("lacks input 'ids'"));
  saveBatches({8}, "ids", 5);
  EXPECT_THAT(run(files + "--output trained", 1), HasSubstr("step 2: model.py:3: input 'ids'"));
  EXPECT_FALSE(std::filesystem::exists(folder / "trained"));
}

TEST_F(RunToolTest, NoOutputReplacesAnInputOrAnotherOutput) {
  namespace fs = std::filesystem;
  fs::create_directory(folder / "hub");
  fs::copy_file(folder / "weights", folder / "hub/shard");
  writeFile(folder / "hub/model.safetensors.index.json", R"({"weight_map": {"embed": "shard",
      "table": "shard", "offset": "shard"}})");
  fs::create_symlink("batches", folder / "link");
  writeFile(folder / "held.npy", makeNpy("|u1", "(1,)", toBytes<uint8_t>({1})));
  run(files + "--checkpoints saved");
  std::string hub = "model --weights hub --batches batches ";
  for (const auto &[arguments, error] : std::vector<std::pair<std::string, std::string>>{
           {files + "--output weights", "--output would overwrite --weights"},
           {files + "--log ./model", "--log would overwrite the executable"},
           {files + "--trace link", "--trace would overwrite the data"},
           {files + "--eval-samples ids=held.npy --log held.npy", "overwrite the held-out data"},
           {files + "--log new --output hub/../new", "by --output and by --log"},
           {files + "--checkpoints saved --log saved/0/manifest.json", "a file of a checkpoint"},
           {files + "--checkpoints saved/ --trace saved/1", "the name of a checkpoint"},
           {hub + "--output hub", "--output would overwrite --weights"},
           {hub + "--log hub/shard", "--log would overwrite --weights"},
       })
    EXPECT_THAT(run(arguments, 1), HasSubstr(error));
  EXPECT_THAT(run(hub + "--checkpoints saved --log saved/log --output saved"), HasSubstr("resume"));
}

TEST_F(RunToolTest, NotesUnusedWeights) {
  PickWeights weights;
  weights.list.push_back({"spare", weights.offset.getTensor()});
  saveTensors(folder / "weights", weights.list);
  EXPECT_THAT(run(files),
              HasSubstr("note: 'weights' holds tensors that the program does not use: 'spare'"));
}

TEST_F(RunToolTest, PrintsOutputsThatOnlySomeStepsHave) {
  writeFile(folder / "model", serializeExecutable(makeFollowedModel()));
  EXPECT_EQ(run(files + "--steps 3"),
            "step 1  loss 37\nstep 2  loss 14  after 9\nstep 3  loss 34\n");
}

TEST_F(RunToolTest, RefusesFlagsThatCannotApply) {
  for (const auto &[arguments, error] : std::vector<std::pair<std::string, std::string>>{
           {"--tokens t", "give only one of --batches, --samples or --tokens"},
           {"--eval-tokens t --eval-samples s", "give only one of --eval-batches"},
           {"--token-type u16", "--token-type has no meaning without --tokens"},
           {"--feed ids=ids", "--feed has no meaning without --tokens"},
           {"--eval-tokens t --token-type u8", "--token-type is 'u8'; it must be u16, u32"},
           {"--eval-tokens t --feed ids", "--feed has 'ids'; write NAME=WHAT"},
           {"--eval-tokens t --feed ids=shifted", "--feed for 'ids' is 'shifted'"},
           {"--eval-tokens t --feed ids=ids,ids=next", "--feed names 'ids' twice"},
           {"--shuffle -1", "--shuffle is '-1'"},
           {"--steps 9223372036854775807", "it must be at most"},
           {"--lr-decay step", "it must be constant, linear or cosine"},
           {"--min-lr 0.1", "--min-lr has no meaning without --lr-decay"},
           {"--lr-decay linear --min-lr 1", "--min-lr is above the learning rate, 0.5"},
           {"--lr-decay linear --warmup 2", "--warmup leaves none of the 2 steps"},
           {"--evaluate --warmup 1", "--warmup has no meaning with --evaluate"},
           {"--evaluate --checkpoints c", "--checkpoints has no meaning with --evaluate"},
           {"--eval-every 1", "--eval-every has no meaning without --eval-batches"},
           {"--eval-batches batches --eval-steps 3", "the held-out data has 2 batches"},
           {"--keep-last 1", "--keep-last has no meaning without --checkpoints"},
           {"--checkpoints c --keep-last 0", "--keep-last is '0'"},
           {"--partial-load", "--partial-load has no meaning without --checkpoints"},
           {"--checkpoints s3://bucket/run", "looks like a URL"},
           {"--checkpoints model", "cannot write to --checkpoints 'model'"},
           {"--format bar --log-every 2", "--log-every has no meaning with --format bar"},
           {"--log absent/log", "cannot write to 'absent/log'"},
           {"--trace-steps 1", "--trace-steps has no meaning without --trace"},
           {"--trace t --trace-skip 2", "--trace would be empty"},
           {"--trace absent/t", "cannot write 'absent/t'"},
           {"--timeout 0", "--timeout is '0'"},
           {"--transport tcp", "--transport is 'tcp'; it must be threads, mpi, gloo or nccl"},
       })
    EXPECT_THAT(run(files + arguments, 1), HasSubstr(error));
}

TEST_F(RunToolTest, RefusesToRunAJobInEachOfSeveralTasksUnasked) {
  for (const char *name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    Setting several(name, "3");
    EXPECT_THAT(run(files, 1), HasSubstr("has started 3 processes"));
    EXPECT_THAT(run(files, 1), HasSubstr("--transport threads"));
    EXPECT_THAT(run(files + "--transport threads"), HasSubstr("step 2"));
    Setting one(name, "1");
    EXPECT_THAT(run(files), HasSubstr("step 2"));
  }
  Setting batchScript("SLURM_NTASKS", "3");
  EXPECT_THAT(run(files), HasSubstr("step 2"));
  Setting withoutPmix("SLURM_STEP_NUM_TASKS", "2");
  EXPECT_THAT(run(files, 1), HasSubstr("--mpi=pmix"));
}

TEST_F(RunToolTest, TrainsAlikeOnEveryKindOfData) {
  std::string ids = toBytes<uint16_t>({0, 4, 4, 2, 1, 1, 1, 3});
  saveBatches({2, 4});
  writeFile(folder / "flat", ids);
  writeFile(folder / "tokens.npy", makeNpy("<u2", "(8,)", ids));
  writeFile(folder / "ids.npy", makeNpy("<u2", "(2, 4)", ids));
  // With 4 rows a batch, the model's samples are single ids.
  std::string start = "model --weights weights ", expected = "step 1  loss 37\nstep 2  loss 14\n";
  EXPECT_EQ(run(start + "--samples ids=tokens.npy"), expected);
  EXPECT_THAT(run(start + "--samples ids.npy", 1),
              HasSubstr("ids.npy: input 'ids' has shape [2, 4]"));
  saveBatches({8});
  EXPECT_EQ(run(start + "--samples batches"), expected);

  proto::Executable model = makePickModel(2);
  model.mutable_inputs(0)->set_layout("[2:dp, 2]");
  writeFile(folder / "model", serializeExecutable(model));
  EXPECT_EQ(run(start + "--tokens flat --token-type u16"), expected);
  EXPECT_EQ(run(start + "--tokens tokens.npy --feed ids=ids"), expected);
  EXPECT_EQ(run(start + "--tokens tokens.npy --feed ids=next"), "step 1  loss 38\n");
}

TEST_F(RunToolTest, AppliesTheScheduledRate) {
  // Each rate r of a batch lowers its next loss by 6r or 10r.
  EXPECT_EQ(run(files + "--steps 4 --lr 1 --warmup 2 --lr-decay linear"),
            "step 1  loss 37  lr 0.5\nstep 2  loss 14  lr 1\n"
            "step 3  loss 34  lr 1\nstep 4  loss 4  lr 0.5\n");
}

TEST_F(RunToolTest, EvaluatesHeldOutDataPeriodicallyAndLast) {
  EXPECT_EQ(run(files + "--steps 3 --eval-samples batches --eval-every 2"),
            "step 1  loss 37\nstep 2  loss 14\nstep 2  evaluation  loss 21.5  batches 2\n"
            "step 3  loss 34\nstep 3  evaluation  loss 20  batches 2\n");
  EXPECT_THAT(run(files + "--eval-batches batches --eval-steps 1"),
              testing::EndsWith("step 2  evaluation  loss 34  batches 1\n"));
}

TEST_F(RunToolTest, LogsEveryScalarUnderItsName) {
  proto::Executable model = makePickModel(2);
  for (proto::Program &program : *model.mutable_programs()) {
    for (int entry : {1, 2}) {
      // The model counts how often it picks each weight; this is the count for the id 4.
      proto::Output &metric = *program.mutable_entries(entry)->add_outputs();
      metric.set_name("fours");
      metric.set_dtype(proto::F32);
      *metric.mutable_buffer() = makeBuffer(proto::Buffer::SCRATCH, 192 + 20, 4);
    }
  }
  writeFile(folder / "model", serializeExecutable(model));
  EXPECT_EQ(run(files + "--lr 0 --eval-batches batches --log log"),
            "step 1  loss 37  fours 2\nstep 2  loss 14  fours 0\n"
            "step 2  evaluation  fours 1  loss 25.5  batches 2\n");
  EXPECT_THAT(readFile(folder / "log"), testing::AllOf(HasSubstr(R"({"loss": 37, "fours": 2})"),
                                                       HasSubstr(R"({"fours": 1, "loss": 25.5})")));
}

TEST_F(RunToolTest, NotesGradientsThatNoUpdateApplied) {
  proto::Executable model = makePickModel(2);
  model.mutable_strategy()->mutable_gradient_merge()->set_k_steps(4);
  writeFile(folder / "model", serializeExecutable(model));
  EXPECT_THAT(run(files + "--steps 6 --output trained"), HasSubstr("of the last 2 steps"));
  EXPECT_THAT(run(files + "--steps 8 --output trained"), testing::Not(HasSubstr("note")));
}

} // namespace
} // namespace autopar::test
