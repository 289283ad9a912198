#include "autopar/IO/Npy.h"

#include "Files.h"
#include "TestSupport.h"

namespace autopar::test {
namespace {

run::Array parse(std::string_view bytes) { return run::parseNpy(std::as_bytes(std::span(bytes))); }

TEST(NpyTest, ReadsEveryVersionAndType) {
  for (int version : {1, 2, 3}) {
    for (const auto &[code, name] : std::map<std::string, std::string>{
             {"|b1", "bool"}, {">i1", "i8"}, {"<u2", "u16"}, {"=i8", "i64"}, {"<f4", "f32"}}) {
      size_t bytes = 6 * static_cast<size_t>(code[2] - '0');
      std::string file = makeNpy(code, "(2, 3)", std::string(bytes, 'x'), version);
      run::Array array = parse(file);
      EXPECT_EQ(getName(array.type), name);
      EXPECT_EQ(array.shape, (Shape{2, 3}));
      EXPECT_EQ(array.data.size(), bytes);
      EXPECT_EQ(static_cast<const void *>(array.data.data()), &file[file.size() - bytes]);
    }
  }
}

TEST(NpyTest, ReadsOtherSpellingsAndShapes) {
  EXPECT_EQ(parse(wrapNpy(R"({"shape":(2L,),"fortran_order":False,"descr":"u1"})", "ab")).shape,
            Shape{2});
  EXPECT_EQ(parse(makeNpy("<i2", "()", "ab")).shape, Shape{});
  EXPECT_EQ(parse(makeNpy("<i2", "(0, 5)", "")).shape, (Shape{0, 5}));
}

TEST(NpyTest, SaysWhatItCannotRead) {
  std::string manyOnes;
  for (int i = 0; i < 65; ++i)
    manyOnes += "1,";
  for (const auto &test : std::vector<std::pair<std::string, std::string>>{
           {"PK\3\4", "not a .npy file"},
           {makeNpy("<i2", "(1,)", "ab", 4), "version 4.0"},
           {makeNpy(">i2", "(1,)", "ab"), "big-endian; save array.astype('<i2')"},
           {makeNpy("|O", "(1,)", "ab"), "Python objects"},
           {makeNpy("<U3", "(1,)", "ab"), "its type '<U3'"},
           {makeNpy("", "(1,)", "ab"), "its type ''"},
           {wrapNpy("{'descr': [('a', '<i4')]}", ""), "records"},
           {wrapNpy("{'fortran_order': True}", ""), "Fortran order"},
           {wrapNpy("{'shape': (), 'shape': ()}", ""), "'shape' twice"},
           {wrapNpy("{'shape': ()}", ""), "must be a dict of"},
           {wrapNpy("{'size': 1}", ""), "unknown key 'size'"},
           {makeNpy("<i2", "(-1,)", ""), "expected a size"},
           {makeNpy("<i2", "(99999999999999999999,)", ""), "expected a size"},
           {makeNpy("<i2", "(0, 4294967296, 4294967296)", ""), "too large"},
           {makeNpy("<i2", "(" + manyOnes + ")", "ab"), "too many dimensions"},
           {makeNpy("<i2", "(1000000000000,)", "ab"), "takes 2000000000000 bytes, but 2 follow"},
           {makeNpy("<i2", "(1,)", "abc"), "takes 2 bytes, but 3 follow"},
       })
    EXPECT_REFUSAL(parse(test.first), test.second);
}

TEST(NpyTest, StaysInsideDamagedFiles) {
  const std::string whole = makeNpy("<i2", "(2, 1)", "abcd", 2);
  for (size_t place = 0; place < whole.size(); ++place) {
    // Of the exact size, so that a sanitizer sees a read beyond it.
    std::vector<char> cut(whole.data(), whole.data() + place);
    EXPECT_THROW(parse({cut.data(), cut.size()}), Error);
    for (char byte : std::string("\0\xff',:(){}9 ", 11)) {
      std::string changed = whole;
      changed[place] = byte;
      try {
        run::Array array = parse(changed);
        EXPECT_EQ(Shard::full(array.shape).getNumElements() * array.type.bits / 8,
                  std::ssize(array.data));
      } catch (const Error &error) {
        EXPECT_THAT(error.what(), testing::StartsWith("it"));
      }
    }
  }
}

} // namespace
} // namespace autopar::test
