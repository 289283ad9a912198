#include "RandomLayouts.h"
#include "Support.h"
#include "autopar/Sharding/Shard.h"

#include <bit>
#include <map>
#include <set>

namespace autopar {
namespace {

using Ownership = std::vector<std::vector<int64_t>>;

Ownership getOwnership(const std::vector<DimLayout> &dims, const Mesh &mesh) {
  Ownership ownership;
  for (int rank = 0; rank < mesh.getNumRanks(); ++rank)
    ownership.push_back(getOwnedElements({dims}, mesh, rank));
  return ownership;
}

/// Whether a rank holds nothing, which is when different forms can have the same shards.
bool hasEmptyShard(const Ownership &ownership) {
  return std::ranges::any_of(ownership, [](const auto &owned) { return owned.empty(); });
}

bool isBalanced(const Ownership &ownership) {
  return std::ranges::all_of(
      ownership, [&](const auto &owned) { return owned.size() == ownership.front().size(); });
}

Shape getFactorSizes(const DimLayout &dim) {
  Shape sizes;
  for (const Factor &factor : dim.factors)
    sizes.push_back(factor.size);
  return sizes;
}

/// Runs `check(random)` for each seed until one fails.
template <typename Check>
void forEachSeed(int usualCount, Check check) {
  for (int seed = 0; seed < getCaseCount(usualCount) && !testing::Test::HasFailure(); ++seed) {
    RandomLayouts random(seed);
    SCOPED_TRACE("seed " + std::to_string(seed) + " on " + random.mesh.strWithShares());
    check(random, random.mesh);
  }
}

TEST(LayoutProperty, CanonicalMovesNothingAndIsStable) {
  forEachSeed(2000, [](RandomLayouts &random, const Mesh &mesh) {
    Layout layout = random.drawAny(random.drawShape());
    Layout canonical = layout.canonical();
    SCOPED_TRACE(layout.str(mesh));
    EXPECT_EQ(getOwnership(canonical.dims, mesh), getOwnership(layout.dims, mesh));
    EXPECT_EQ(canonical.canonical(), canonical);
    EXPECT_EQ(Layout::parse(layout.str(mesh), mesh), canonical);
  });
}

TEST(LayoutProperty, EqualShardsHaveOneCanonicalForm) {
  forEachSeed(100, [](RandomLayouts &random, const Mesh &mesh) {
    Shape shape = {1 + random.below(36)};
    std::map<Ownership, std::string> forms;
    for (int i = 0; i < 50; ++i) {
      Layout layout = random.drawSplit(shape).canonical();
      Ownership ownership = getOwnership(layout.dims, mesh);
      // Shares can round to an equal split, which keeps a form of its own.
      if (!hasEmptyShard(ownership) && !random.hasShares())
        EXPECT_EQ(forms.try_emplace(ownership, layout.str(mesh)).first->second, layout.str(mesh));
    }
  });
}

TEST(LayoutProperty, UnflattenUndoesFlatten) {
  forEachSeed(2000, [](RandomLayouts &random, const Mesh &mesh) {
    Layout layout = random.drawSplit(random.drawShape()).canonical();
    SCOPED_TRACE(layout.str(mesh));
    Ownership ownership = getOwnership(layout.dims, mesh);
    DimLayout flat = flatten(layout.dims);
    EXPECT_EQ(getOwnership({flat}, mesh), ownership);
    auto dims = unflatten(flat, layout.getShape());
    ASSERT_TRUE(dims);
    EXPECT_EQ(getOwnership(*dims, mesh), ownership);
    if (!hasEmptyShard(ownership))
      EXPECT_EQ(Layout{*dims}.str(mesh), layout.str(mesh));
  });
}

/// Whether every shard is a product of index sets of a [rows, columns] array.
bool isRectangular(const Ownership &ownership, int64_t columns) {
  return std::ranges::all_of(ownership, [&](const std::vector<int64_t> &owned) {
    std::set<int64_t> rowSet, columnSet;
    for (int64_t index : owned) {
      rowSet.insert(index / columns);
      columnSet.insert(index % columns);
    }
    return rowSet.size() * columnSet.size() == owned.size();
  });
}

TEST(LayoutProperty, UnflattenMovesNothingAndFailsOnlyIfItMust) {
  forEachSeed(4000, [](RandomLayouts &random, const Mesh &mesh) {
    Shape shape = {1 + random.below(12), 1 + random.below(12)};
    Layout flat = random.drawSplit({shape[0] * shape[1]});
    SCOPED_TRACE(flat.str(mesh) + " as " + Layout::replicated(shape).str(mesh));
    Ownership ownership = getOwnership(flat.dims, mesh);
    if (auto dims = unflatten(flat.dims.front(), shape)) {
      EXPECT_EQ(Layout{*dims}.getShape(), shape);
      EXPECT_EQ(getOwnership(*dims, mesh), ownership);
    } else if (std::has_single_bit<unsigned>(mesh.getNumRanks()) && isBalanced(ownership) &&
               !random.hasShares()) {
      // On other meshes a row can be picked by a digit that is no part of any one axis.
      EXPECT_FALSE(isRectangular(ownership, shape[1]));
    }
  });
}

TEST(LayoutProperty, AlignmentMovesNothing) {
  forEachSeed(4000, [](RandomLayouts &random, const Mesh &mesh) {
    Shape shape = {(1 + random.below(8)) * (1 + random.below(8))};
    Layout a = random.drawSplit(shape);
    Layout b = random.drawSplit(shape);
    SCOPED_TRACE(a.str(mesh) + " and " + b.str(mesh));
    EXPECT_TRUE(alignFactors(a.dims.front(), a.dims.front()));
    EXPECT_TRUE(alignFactors(DimLayout::unsharded(shape.front()), b.dims.front()));
    if (auto aligned = alignFactors(a.dims.front(), b.dims.front())) {
      EXPECT_EQ(getFactorSizes(aligned->first), getFactorSizes(aligned->second));
      EXPECT_EQ(getOwnership({aligned->first}, mesh), getOwnership(a.dims, mesh));
      EXPECT_EQ(getOwnership({aligned->second}, mesh), getOwnership(b.dims, mesh));
    }
  });
}

TEST(LayoutProperty, ShardsAndTheirCopiesMatchOwnership) {
  forEachSeed(2000, [](RandomLayouts &random, const Mesh &mesh) {
    Shape shape = random.drawShape();
    Layout from = random.drawAny(shape);
    Layout to = random.drawAny(shape);
    int sender = static_cast<int>(random.below(mesh.getNumRanks()));
    int receiver = static_cast<int>(random.below(mesh.getNumRanks()));
    SCOPED_TRACE(from.str(mesh) + " and " + to.str(mesh));
    Shard source = getShard(from, mesh, sender);
    Shard target = getShard(to, mesh, receiver);
    std::vector<int64_t> held = getOwnedElements(from, mesh, sender);
    std::vector<int64_t> expected = getOwnedElements(to, mesh, receiver);
    ASSERT_EQ(source.getNumElements(), held.size());
    ASSERT_EQ(target.getNumElements(), expected.size());
    EXPECT_EQ(source.getShape(), getLocalShape(from, mesh, sender));

    for (int64_t &element : expected)
      element = std::ranges::binary_search(held, element) ? element : -1;
    std::vector<int64_t> copied(expected.size(), -1);
    copyShard(intersect(source, target), source, reinterpret_cast<std::byte *>(held.data()), target,
              reinterpret_cast<std::byte *>(copied.data()), sizeof(int64_t));
    EXPECT_EQ(copied, expected);
  });
}

} // namespace
} // namespace autopar
