// Searching a catalogue: a lane per item for the bounds, then the row layout for the few items that
// pass them. Memory bounds a single query; a block of queries shares each tile while it is in
// cache. Where the bound is weak, a block is screened by cpu/layout/grid.h instead.

#include <optional>

#include "core/score/score.h"
#include "core/search/bound.h"
#include "cpu/layout/grid.h"
#include "cpu/layout/staged.h"
#include "cpu/runtime/target.h"

namespace boxkernels::BK_TARGET {
namespace {

template <class T>
using TileLanes = Lanes<Register<T>, kBoundTile / kWidth<T>>;
template <class T>
using TileBound = Bound<TileLanes<T>>;

template <class T>
void prepare(const Catalogue& catalogue, int64_t begin, int64_t end) {
  using V = TileLanes<T>;
  const TemperatureTable<T> table(catalogue.temperatures, catalogue.dims);
  Pacer pacer = Pacer::of_sweeps(catalogue.dims, kBoundTile);
  for (int64_t tile = begin; tile < end; ++tile, pacer.step()) {
    TileBound<T>* const bounds =
        static_cast<TileBound<T>*>(catalogue.bounds) + tile * catalogue.dims;
    // Lanes past the last item repeat it.
    for (int lane = 0; lane < kBoundTile; ++lane) {
      const int64_t item =
          catalogue.item_at(smaller(tile * kBoundTile + lane, catalogue.size() - 1));
      convert_box(catalogue.items.boxes, catalogue.items.row(item), catalogue.dims,
                  reinterpret_cast<T*>(bounds) + lane, kBoundTile, kBoundFields * kBoundTile);
    }
    V usable = 1;
    for (int64_t dim = 0; dim < catalogue.dims; ++dim) {
      bounds[dim] =
          TileBound<T>::of({bounds[dim].lo, bounds[dim].hi}, table.template dimension<V>(dim));
      usable = select(bounds[dim].in_range(), usable, V(0));
    }
    if (all(usable > V(0))) continue;
    for (V* field = &bounds->lo; field < &bounds->lo + kBoundFields * catalogue.dims; ++field) {
      *field = select(usable > V(0), *field, V(0));
    }
  }
}

template <class T>
class SearchRunner {
  using Pairs = Rows<T>;
  using V = TileLanes<T>;
  static constexpr int kPairs = Pairs::kCount;
  static constexpr int kDimsPerCheck = 8;
  static constexpr int kRowCost = 10, kGridSetUpCost = 30;
  static constexpr int kTilesToSettle = 1, kMostWeakTiles = 15;

  struct Searcher {
    typename Pairs::Pointers* operands;
    T* corners;  // [2, D]: the hard corners of the common factor
    BiasRow bias;
    T threshold = -Limits<T>::kInfinity;  // items that score below it no longer matter
    int waiting = 0;
    int64_t items[kPairs] = {};
    uint32_t lanes = 0;  // of the current tile, that may still matter
    V biases = 0;
  };

 public:
  SearchRunner(const SearchProblem& problem, const SearchTask& task)
      : problem_(problem),
        catalogue_(problem.catalogue),
        task_(task),
        dims_(catalogue_.dims),
        pacer_(Pacer::of_sweeps(dims_, problem.query.size)),
        table_(catalogue_.temperatures, dims_),
        headroom_(problem.headroom),
        searchers_(task.query_count),
        pointers_(task.query_count * (1 + problem.leaf_count)),
        rows_((kPairs + task.query_count * (1 + problem.leaf_count)) * 2 * dims_) {
    for (int query = 0; query < task.query_count; ++query) start(query);
  }

  void run() {
    for (int64_t tile = task_.first_tile; tile < catalogue_.tiles(); tile += task_.tile_step) {
      pacer_.step();
      const int64_t first = tile * kBoundTile;
      const uint32_t open = open_lanes(first);
      if (!open) continue;
      for (int query = 0; query < task_.query_count; ++query) {
        Searcher& searcher = searchers_[query];
        searcher.lanes = open;
        if (problem_.bias)
          searcher.biases =
              query && !problem_.bias_stride ? searchers_[0].biases : gather(searcher.bias, first);
      }
      if (problem_.query.common().count > 0) sift(tile);
      for (int query = 0; query < task_.query_count; ++query) {
        for (uint32_t lanes = searchers_[query].lanes; lanes; lanes &= lanes - 1)
          consider(query, catalogue_.item_at(first + __builtin_ctz(lanes)));
      }
    }
    for (int query = 0; query < task_.query_count; ++query) {
      if (searchers_[query].waiting) score_waiting(query);
    }
  }

 private:
  // A bit for each item of the tile that is not excluded from every query.
  BK_INLINE uint32_t open_lanes(int64_t first) const {
    const int count = smaller<int64_t>(kBoundTile, catalogue_.size() - first);
    uint32_t lanes = ~uint32_t{0} >> (kBoundTile - count);
    const bool* const excluded = problem_.exclusions.for_all;
    // For one query it is quicker to look up only the survivors.
    if (!excluded || task_.query_count == 1) return lanes;
    for (int lane = 0; lane < count; ++lane) {
      lanes &= ~(uint32_t{excluded[catalogue_.item_at(first + lane)]} << lane);
    }
    return lanes;
  }

  // Clears the lanes of items that cannot matter. No choice made here changes a result.
  BK_INLINE void sift(int64_t tile) {
    if (weak_tiles_ > 0) {
      --weak_tiles_;
    } else {
      int64_t survivors = 0;
      for (int query = 0; query < task_.query_count; ++query) {
        Searcher& searcher = searchers_[query];
        if (catalogue_.bounds) searcher.lanes &= within_bound(tile, searcher);
        survivors += __builtin_popcount(searcher.lanes);
      }
      // In units of the time that the grid takes over one pair.
      const bool is_weak = survivors * kRowCost > kBoundTile * (kGridSetUpCost + task_.query_count);
      weak_streak_ = is_weak ? weak_streak_ + 1 : 0;
      // Until the lists have filled, the bound only seems weak.
      if (weak_streak_ <= kTilesToSettle) return;
      weak_tiles_ = smaller(weak_streak_ - kTilesToSettle - 1, kMostWeakTiles);
    }
    if constexpr (Limits<T>::kSingle) screen(tile * kBoundTile);
  }

  BK_OUTLINE void screen(int64_t first) {
    if (!grid_) {
      if (table_.most_shallow_bits() < 0) return;
      grid_.emplace(table_, dims_, task_.query_count);
      for (int query = 0; query < task_.query_count; ++query) {
        grid_->set_query(query, Pairs{searchers_[query].operands, dims_, table_},
                         problem_.query.common());
      }
    }
    bool helped = false;
    for (int part = 0; part < V::kParts && grid_->any_query_in_reach(); ++part) {
      using Items = Grid::Items;
      const auto item = [&](int lane) {
        const int64_t position = smaller(first + part * Grid::kItems + lane, catalogue_.size() - 1);
        return catalogue_.items.row(catalogue_.item_at(position));
      };
      if (!grid_->set_items(catalogue_.items.boxes, item)) continue;
      grid_->score([&](int64_t query, const Items& log2) BK_INLINE_LAMBDA {
        Searcher& searcher = searchers_[query];
        const Items limit = loss_limit<Items>(
            searcher.threshold, Items::of(searcher.biases.part[part]), headroom_, kShallowError);
        const uint32_t ruled_out = Register<T>::bits((log2 * Items(-kLn2) > limit).part[0]);
        searcher.lanes &= ~(ruled_out << part * Grid::kItems);
        helped |= ruled_out != 0;
      });
    }
    if (!helped) weak_streak_ = weak_tiles_ = 0;
  }

  void start(int query) {
    const int64_t slot = int64_t{query} * (1 + problem_.leaf_count);
    T* const rows = rows_.data() + (kPairs + slot) * 2 * dims_;
    Searcher& searcher =
        searchers_[query] = {&pointers_[slot], rows, problem_.bias_of(task_.first_query + query)};
    searcher.operands[kItem] = {};
    for (int leaf = 1; leaf <= problem_.leaf_count; ++leaf) {
      const Table& table = problem_.leaves[leaf - 1];
      searcher.operands[leaf] = {};
      for (int i = 0; i < kPairs; ++i) {
        point_at(table.boxes, table.row(task_.first_query + query), dims_, rows + leaf * 2 * dims_,
                 searcher.operands[leaf], i);
      }
    }
    const Pairs pairs{searcher.operands, dims_, table_};
    pairs.for_each_block([&](Block at) {
      const auto corners = hard_corners<OneRegister<T>>(
          problem_.query.common(), [&](int leaf) { return pairs.box_once(leaf, at); });
      store(rows, at, corners.lo.part[0]);
      store(rows + dims_, at, corners.hi.part[0]);
    });
    if (problem_.targets) {
      searcher.items[searcher.waiting++] = problem_.targets[task_.first_query + query];
      score_waiting(query);
    }
  }

  BK_INLINE V gather(const BiasRow& bias, int64_t first) const {
    T values[kBoundTile] = {};
    for (int64_t lane = 0; lane < smaller<int64_t>(kBoundTile, catalogue_.size() - first); ++lane) {
      values[lane] = static_cast<T>(bias[catalogue_.item_at(first + lane)]);
    }
    V lanes;
    __builtin_memcpy(&lanes, values, sizeof lanes);
    return lanes;
  }

  // A bit for each item of the tile that its bound does not rule out.
  BK_INLINE uint32_t within_bound(int64_t tile, const Searcher& searcher) const {
    const TileBound<T>* const bounds =
        static_cast<const TileBound<T>*>(catalogue_.bounds) + tile * dims_;
    const V limit = loss_limit<V>(searcher.threshold, searcher.biases, headroom_);
    V loss = 0;
    for (int64_t dim = 0; dim < dims_;) {
      for (const int64_t end = smaller(dim + kDimsPerCheck, dims_); dim < end; ++dim) {
        prefetch(bounds + task_.tile_step * dims_ + dim);
        loss = bounds[dim].add_loss({searcher.corners[dim], searcher.corners[dims_ + dim]}, loss);
      }
      if (all(loss > limit)) return 0;
    }
    const auto ruled_out = loss > limit;
    uint32_t lanes = 0;
    for (int part = 0; part < V::kParts; ++part) {
      lanes |= Register<T>::bits(ruled_out.part[part]) << (part * kWidth<T>);
    }
    return ~lanes;
  }

  BK_INLINE void consider(int query, int64_t item) {
    if (!task_.collector->wants(query, item)) return;
    prefetch_box(catalogue_.items.row(item), dims_ * sizeof(T), dims_ * sizeof(T));
    Searcher& searcher = searchers_[query];
    searcher.items[searcher.waiting++] = item;
    if (searcher.waiting == kPairs) score_waiting(query);
  }

  BK_OUTLINE void score_waiting(int query) {
    Searcher& searcher = searchers_[query];
    for (int i = 0; i < kPairs; ++i) {
      point_at(catalogue_.items.boxes,
               catalogue_.items.row(searcher.items[smaller(i, searcher.waiting - 1)]), dims_,
               rows_.data() + i * 2 * dims_, searcher.operands[kItem], i);
    }
    Pairs pairs{searcher.operands, dims_, table_};
    pairs.one_query = true;
    with_kind(problem_.query.kind(), [&](auto kind) {
      const auto scores = score<kind>(pairs, problem_.query, true).value;
      for (int i = 0; i < searcher.waiting; ++i) {
        const int64_t item = searcher.items[i];
        searcher.threshold = task_.collector->add(
            query, item, searcher.bias.template added_to<T>(scores.part[0][i], item));
      }
    });
    searcher.waiting = 0;
    pacer_.step();
  }

  const SearchProblem& problem_;
  const Catalogue& catalogue_;
  const SearchTask& task_;
  const int64_t dims_;
  Pacer pacer_;
  TemperatureTable<T> table_;
  const T headroom_;
  std::optional<Grid> grid_;
  int weak_streak_ = 0;  // how many tiles in a row the bound has failed on
  int weak_tiles_ = 0;   // how many more to screen without trying it
  Scratch<Searcher> searchers_;
  Scratch<typename Pairs::Pointers> pointers_;
  Scratch<T> rows_;  // converted items; then for each query its corners and converted leaves
};

}  // namespace

void prepare_tiles(const Catalogue& catalogue, int64_t begin, int64_t end) {
  [[maybe_unused]] const FlushToZero flush;
  (catalogue.precision == Dtype::kFloat64 ? prepare<double> : prepare<float>)(catalogue, begin,
                                                                              end);
}

void run_search(const SearchProblem& problem, const SearchTask& task) {
  [[maybe_unused]] const FlushToZero flush;
  if (problem.catalogue.precision == Dtype::kFloat64)
    return SearchRunner<double>(problem, task).run();
  SearchRunner<float>(problem, task).run();
}

}  // namespace boxkernels::BK_TARGET
