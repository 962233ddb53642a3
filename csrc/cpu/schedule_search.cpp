// Divides top-k and rank among threads, and collects what the scans find. Both are exact, so the
// division cannot change a result.

#include <algorithm>
#include <cmath>
#include <vector>

#include "cpu/dispatch.h"
#include "cpu/memory.h"
#include "cpu/schedule.h"
#include "cpu/threads.h"

namespace boxkernels {
namespace {

constexpr int64_t kQueriesPerScan = 16;
constexpr int64_t kMinTilesPerScan = 256;

// What one scan has found for one query.
class Findings {
 public:
  Findings(const SearchProblem& problem, int64_t query)
      : excluded_(problem.exclusions, query, problem.catalogue.size()),
        k_(problem.k),
        target_(problem.targets ? problem.targets[query] : -1) {
    best_.reserve(std::min(k_, problem.catalogue.size()));
  }

  bool wants(int64_t item) const { return item != target_ && !excluded_(item); }

  double add(const Hit<double>& hit) {
    if (target_ >= 0) {
      if (hit.item == target_) return target_score_ = hit.log_score;
      rivals_ += !scores_higher(target_score_, hit.log_score);
      return target_score_;
    }
    // A heap, with the worst of the best on top.
    if (!full()) {
      best_.push_back(hit);
      std::push_heap(best_.begin(), best_.end(), kPrecedes);
    } else if (hit.precedes(best_.front())) {
      std::pop_heap(best_.begin(), best_.end(), kPrecedes);
      best_.back() = hit;
      std::push_heap(best_.begin(), best_.end(), kPrecedes);
    }
    return full() ? best_.front().log_score : -INFINITY;
  }

  void merge(const Findings& other) {
    rivals_ += other.rivals_;
    for (const Hit<double>& hit : other.best_) add(hit);
  }

  template <class T>
  void write(const SearchProblem& problem, int64_t query) {
    if (problem.targets) {
      problem.ranks[query] = 1 + rivals_;
      return;
    }
    std::sort(best_.begin(), best_.end(), kPrecedes);
    for (int64_t place = 0; place < k_; ++place) {
      const Hit<double> hit =
          place < int64_t(best_.size()) ? best_[place] : Hit<double>{-INFINITY, -1};
      static_cast<T*>(problem.log_scores)[query * k_ + place] = static_cast<T>(hit.log_score);
      problem.indices[query * k_ + place] = hit.item;
    }
  }

 private:
  static constexpr auto kPrecedes = [](const Hit<double>& a, const Hit<double>& b) {
    return a.precedes(b);
  };
  bool full() const { return int64_t(best_.size()) == k_; }

  Excluded excluded_;
  int64_t k_;
  int64_t target_;
  std::vector<Hit<double>> best_;
  double target_score_ = 0;
  int64_t rivals_ = 0;
};

struct BlockCollector final : Collector {
  std::vector<Findings> findings;

  bool wants(int query, int64_t item) const override { return findings[query].wants(item); }
  double add(int query, int64_t item, double log_score) override {
    return findings[query].add({log_score, item});
  }

  // Scans every `parts`-th tile. Each part so begins with the likeliest items, which come first.
  void scan(const SearchProblem& problem, int64_t begin, int64_t end, int64_t part, int64_t parts) {
    for (int64_t query = begin; query < end; ++query) findings.emplace_back(problem, query);
    active_kernels().run_scan(problem, {begin, static_cast<int>(end - begin), part, parts, this});
  }
};

// Searches for queries [begin, end), with the catalogue in `parts` parts at once.
void search_block(const SearchProblem& problem, int64_t begin, int64_t end, int64_t parts) {
  std::vector<BlockCollector> collectors(parts);
  parallel_for(parts,
               [&](int64_t part) { collectors[part].scan(problem, begin, end, part, parts); });
  for (int64_t query = begin; query < end; ++query) {
    Findings& found = collectors[0].findings[query - begin];
    for (int64_t part = 1; part < parts; ++part)
      found.merge(collectors[part].findings[query - begin]);
    problem.catalogue.precision == Dtype::kFloat64 ? found.write<double>(problem, query)
                                                   : found.write<float>(problem, query);
  }
}

}  // namespace

void prepare_on_cpu(const Catalogue& catalogue) {
  advise_huge_pages(catalogue.bounds, catalogue.tiles() * catalogue.dims * 3 * kBoundTile *
                                          element_size(catalogue.precision));
  parallel_ranges(catalogue.tiles(), [&](int64_t begin, int64_t end) {
    active_kernels().prepare_tiles(catalogue, begin, end);
  });
}

void run_on_cpu(const SearchProblem& problem) {
  const int64_t threads = thread_count();
  const int64_t parts =
      std::clamp<int64_t>(problem.catalogue.tiles() / kMinTilesPerScan, 1, threads);
  const auto search = [&](int64_t begin, int64_t end, int64_t in_parts) {
    for (; begin < end; begin += kQueriesPerScan) {
      search_block(problem, begin, std::min(end, begin + kQueriesPerScan), in_parts);
    }
  };
  if (problem.queries < parts * kQueriesPerScan && parts > 1)
    return search(0, problem.queries, parts);
  parallel_ranges(problem.queries, [&](int64_t begin, int64_t end) { search(begin, end, 1); });
}

}  // namespace boxkernels
