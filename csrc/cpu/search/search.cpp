// Preparing and searching a catalogue. The few items that pass cpu/search/sieve.h are scored in the
// row layout, after a quicker ceiling if the query has many terms.

#include "cpu/layout/staged.h"
#include "cpu/runtime/target.h"
#include "cpu/search/sieve.h"

namespace boxkernels::BK_TARGET {
namespace {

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
  using P = typename Pairs::Pair;
  static constexpr int kPairs = Pairs::kCount;

  // Items that wait to fill a pack.
  struct Queue {
    int size = 0;
    int64_t items[kPairs];

    BK_INLINE bool fills_with(int64_t item) {
      items[size++] = item;
      return size == kPairs;
    }
    BK_INLINE int64_t operator[](int i) const { return items[smaller(i, size - 1)]; }
  };
  struct Queues {
    Queue for_ceiling;
    Queue for_score;
  };

 public:
  SearchRunner(const SearchProblem& problem, const SearchTask& task)
      : problem_(problem),
        catalogue_(problem.catalogue),
        task_(task),
        dims_(catalogue_.dims),
        pacer_(Pacer::of_sweeps(dims_, problem.query.size)),
        table_(catalogue_.temperatures, dims_),
        searchers_(task.query_count),
        queues_(task.query_count),
        pointers_(task.query_count * (1 + problem.leaf_count)),
        rows_((kPairs + task.query_count * problem.leaf_count) * 2 * dims_),
        sieve_(problem, task, table_, searchers_.data()) {
    for (int query = 0; query < task.query_count; ++query) start(query);
  }

  void run() {
    for (int64_t tile = task_.first_tile; tile < catalogue_.tiles(); tile += task_.tile_step) {
      pacer_.step();
      sieve_.sift(tile);
      for (int query = 0; query < task_.query_count; ++query) {
        for (uint32_t lanes = searchers_[query].lanes; lanes; lanes &= lanes - 1)
          consider(query, catalogue_.item_at(tile * kBoundTile + __builtin_ctz(lanes)));
      }
    }
    for (int query = 0; query < task_.query_count; ++query) {
      if (queues_[query].for_ceiling.size) apply_ceiling(query);
      if (queues_[query].for_score.size) score_waiting(query);
    }
  }

 private:
  void start(int query) {
    Searcher<T>& searcher =
        searchers_[query] = {&pointers_[int64_t{query} * (1 + problem_.leaf_count)],
                             problem_.bias_of(task_.first_query + query)};
    searcher.operands[kItem] = {};
    T* spare = rows_.data() + (kPairs + int64_t{query} * problem_.leaf_count) * 2 * dims_;
    for (int leaf = 1; leaf <= problem_.leaf_count; ++leaf, spare += 2 * dims_) {
      const Table& table = problem_.leaves[leaf - 1];
      searcher.operands[leaf] = {};
      for (int i = 0; i < kPairs; ++i) {
        point_at(table.boxes, table.row(task_.first_query + query), dims_, spare,
                 searcher.operands[leaf], i);
      }
    }
    sieve_.start(query);
    queues_[query] = {};
    if (problem_.targets) {
      queues_[query].for_score.fills_with(problem_.targets[task_.first_query + query]);
      score_waiting(query);
    }
  }

  BK_INLINE void consider(int query, int64_t item) {
    if (!task_.collector->wants(query, item)) return;
    prefetch_box(catalogue_.items.row(item), dims_ * sizeof(T), dims_ * sizeof(T));
    Queues& queues = queues_[query];
    if (problem_.ceiling != Ceiling::kNone && searchers_[query].threshold > -Limits<T>::kInfinity) {
      if (queues.for_ceiling.fills_with(item)) apply_ceiling(query);
    } else if (queues.for_score.fills_with(item)) {
      score_waiting(query);
    }
  }

  BK_INLINE Pairs pack(int query, const Queue& queue) {
    for (int i = 0; i < kPairs; ++i) {
      point_at(catalogue_.items.boxes, catalogue_.items.row(queue[i]), dims_,
               rows_.data() + i * 2 * dims_, searchers_[query].operands[kItem], i);
    }
    Pairs pairs{searchers_[query].operands, dims_, table_};
    pairs.one_query = true;
    pacer_.step();
    return pairs;
  }

  BK_OUTLINE void apply_ceiling(int query) {
    const Searcher<T>& searcher = searchers_[query];
    Queue& queue = queues_[query].for_ceiling;
    const P biases = cycle<T, kPairs>(
        [&](int i) { return searcher.bias.values ? static_cast<T>(searcher.bias[queue[i]]) : 0; });
    const P limit = loss_limit<P>(searcher.threshold, biases, 0);
    const uint32_t ruled_out =
        Register<T>::bits((least_loss(pack(query, queue), problem_, limit) > limit).part[0]);
    for (int i = 0; i < queue.size; ++i) {
      if (!(ruled_out >> i & 1) && queues_[query].for_score.fills_with(queue[i]))
        score_waiting(query);
    }
    queue.size = 0;
  }

  BK_OUTLINE void score_waiting(int query) {
    Searcher<T>& searcher = searchers_[query];
    Queue& queue = queues_[query].for_score;
    const Pairs pairs = pack(query, queue);
    with_kind(problem_.query.kind(), [&](auto kind) {
      const auto scores = score<kind>(pairs, problem_.query, true).value;
      for (int i = 0; i < queue.size; ++i) {
        const T biased = searcher.bias.template added_to<T>(scores.part[0][i], queue[i]);
        searcher.threshold = task_.collector->add(query, queue[i], biased);
      }
    });
    queue.size = 0;
  }

  const SearchProblem& problem_;
  const Catalogue& catalogue_;
  const SearchTask& task_;
  const int64_t dims_;
  Pacer pacer_;
  TemperatureTable<T> table_;
  Scratch<Searcher<T>> searchers_;
  Scratch<Queues> queues_;
  Scratch<typename Pairs::Pointers> pointers_;
  Scratch<T> rows_;  // converted items, and then each query's converted leaves
  Sieve<T> sieve_;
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
