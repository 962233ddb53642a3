// The one step that every score is made of: a region, the blade, cuts into a body, which is an
// item or what an earlier cut left of it. One dimension; the value and its derivatives.
//
// A soft lower corner, τ ln Σ exp(lo_i / τ), is kept as lo + τ ln m. Here lo = max lo_i is the hard
// corner, and m = Σ exp((lo_i - lo) / τ) is the mass. Upper corners mirror this. At each `Edge`,
// with r = m_blade / m_body:
//
//   gap    = lo_blade - lo_body
//   major  = r,                minor = exp(-gap / τ)       if gap > 0
//   major  = 1,                minor = r exp(gap / τ)      otherwise
//   growth = major + minor - 1
//
// The soft corner moves in by max(gap, 0) + τ ln(1 + growth). Its derivatives with respect to the
// two old corners are their shares, major / (1 + growth) and minor / (1 + growth). In the bits of
// temperatures.h, with blur = τ / ν, a side x = (hi - lo - shift) / (ν ln 2) therefore loses
//
//   t = (max(gap_lo, 0) + max(gap_hi, 0)) / (ν ln 2) + blur log2((1 + growth_lo)(1 + growth_hi))
//
// and the score gains the factor L(x - t) / L(x), where L(x) = log2(1 + 2^x); see ratio.h. With
// the slope S = d ln L / dx, the logarithm of that factor has the inward derivatives
//
//   blade's corner:  -S(x - t) blade_share / (ν ln 2)
//   body's corner:   (S(x) - S(x - t) body_share) / (ν ln 2)
#pragma once

#include "core/score/ratio.h"
#include "core/score/region.h"

namespace boxkernels::BK_TARGET {

template <class V, class Excess>
struct Body {
  Region<V, Excess> region;
  V blur;                             // the bits of side lost to the shift and to soft corners
  V whole;                            // the item's side, in bits
  V rough;                            // this body's, as `whole` less its losses
  const Side<V>* measured = nullptr;  // its side, if that was worked out beforehand

  BK_INLINE V side_bits(const Temperatures<V>& temperatures) const {
    return mul_add(region.hi - region.lo, temperatures.side_scale, -blur);
  }
  BK_INLINE Side<V> side(const Temperatures<V>& temperatures) const {
    return measured ? *measured : Side<V>::of(side_bits(temperatures), temperatures.softness);
  }
};

template <class V>
BK_INLINE Body<V, NoExcess> body_of(const Corners<V>& item, const Temperatures<V>& temperatures) {
  const V x = mul_add(item.hi - item.lo, temperatures.side_scale, -temperatures.shift);
  return {region_of(item), temperatures.shift, x, x};
}

// The blade's mass in units of the body's.
template <class V>
struct RelativeMass {
  V ratio;
  V less_one;
};

BK_INLINE NoExcess relative_mass(NoExcess, NoExcess) { return {}; }
template <class V>
BK_INLINE RelativeMass<V> relative_mass(const V& blade, NoExcess) {
  return {blade + 1, blade};
}
template <class V>
BK_INLINE RelativeMass<V> relative_mass(NoExcess, const V& body) {
  const V ratio = reciprocal(body + 1);
  return {ratio, ratio - 1};
}
template <class V>
BK_INLINE RelativeMass<V> relative_mass(const V& blade, const V& body) {
  const V ratio = (blade + 1) / (body + 1);
  return {ratio, ratio - 1};
}

// Where a corner of the blade meets the same corner of the body.
template <class V>
struct Edge {
  V gap;     // how far the blade's hard corner reaches in; negative if it does not
  V minor;   // the mass of whichever falls short of the new hard corner
  V major;   // and of the other, both in units of the body's old mass
  V growth;  // their sum, less 1

  template <class Mass>
  BK_INLINE Edge(const V& reach, const Mass& blade, const Temperatures<V>& temperatures)
      : gap(reach),
        minor(decay(minus_abs(gap) * temperatures.corner_scale)),
        major(1),
        growth(minor) {
    if constexpr (!std::is_same_v<Mass, NoExcess>) {
      growth = select(reaches(), minor + blade.less_one, minor * blade.ratio);
      minor = select(reaches(), minor, growth);
      major = select(reaches(), blade.ratio, major);
    }
  }

  // Between two single boxes, when their `minor` was worked out beforehand.
  BK_INLINE Edge(const V& reach, const V& known)
      : gap(reach), minor(known), major(1), growth(known) {}
  // The same at τ = 0, where only a tie has any mass.
  static BK_INLINE Edge hard(const V& reach) {
    return {reach, select(minus_abs(reach) < V(0), V(0), V(1))};
  }

  BK_INLINE typename V::Mask reaches() const { return gap > V(0); }
  BK_INLINE V depth() const { return at_least(gap, V(0)); }

  // The derivatives of the new soft corner with respect to the old ones. A tie is shared.
  BK_INLINE V minor_share() const { return minor * reciprocal(growth + 1); }
  BK_INLINE V major_share() const { return major * reciprocal(growth + 1); }
  BK_INLINE V body_share() const { return select(reaches(), minor_share(), major_share()); }
  BK_INLINE V blade_share() const { return select(reaches(), major_share(), minor_share()); }

  // Its inward derivative with respect to τ, which is the entropy of the shares.
  BK_INLINE V entropy() const {
    const V least = at_most(minor_share(), major_share());
    return V(-kLn2) * (least * log2_of(at_least(least, LimitsOf<V>::kTiny)) +
                       (V(1) - least) * log2_1p(-least));
  }
};

// (1 + lo)(1 + hi) - 1, so that both corners share one logarithm.
template <class V>
BK_INLINE V joint_growth(const V& lo, const V& hi) {
  return mul_add(lo, hi, lo + hi);
}

// The part of t that the hard corners take.
template <class V>
BK_INLINE V hard_loss(const Edge<V>& lo, const Edge<V>& hi, const Temperatures<V>& temperatures) {
  return (lo.depth() + hi.depth()) * temperatures.side_scale;
}

// The blur multiplies any error here, so a large one cannot afford the hardware's logarithm.
template <class V>
BK_INLINE V corner_bits_of(const V& growth, const Temperatures<V>& temperatures) {
  const bool quick = V::Register::kHasTranscendentals && all(temperatures.blur <= V(1));
  return quick ? log2_of_growth(growth) : log2_1p(growth);
}

template <class V>
struct CornerGradient {
  V body;
  V blade;
};

// With respect to soft corners.
template <class V>
struct CutGradient {
  Corners<V> body;
  Corners<V> blade;
};

// The gradient of weight × ln(side after / side before). If a later cut made use of the
// remainder, `later` is the gradient of its corners.
template <class V, class... Later>
BK_INLINE CutGradient<V> cut_gradient(const Edge<V>& lo, const Edge<V>& hi, const V& weight,
                                      const Slopes<V>& slopes, const Temperatures<V>& temperatures,
                                      const Later&... later) {
  const V per_length = saturate(weight * temperatures.side_scale);
  // The weight comes last, since it may be enormous exactly where the rest is 0.
  const auto share = [&](const Edge<V>& edge, const V& scale,
                         const auto&... passed) BK_INLINE_LAMBDA {
    const V minor = slopes.after * edge.minor_share();
    // Each form is free of cancellation where it is used.
    CornerGradient<V> part{
        scale * select(edge.reaches(), minor - slopes.before, slopes.gain - minor),
        scale * select(edge.reaches(), slopes.after * edge.major_share(), minor)};
    ((part = {mul_add(passed, edge.body_share(), part.body),
              mul_add(passed, edge.blade_share(), part.blade)}),
     ...);
    return part;
  };
  CornerGradient<V> low = share(lo, -per_length, later.lo...),
                    high = share(hi, per_length, later.hi...);
  return {{low.body, high.body}, {low.blade, high.blade}};
}

// The same between two single boxes, where the side is mild. Its slope is then between 1/2 and 1
// before and after, so one form serves either way that the corners lie.
template <class V>
BK_INLINE CutGradient<V> mild_cut_gradient(const Edge<V>& lo, const Edge<V>& hi,
                                           const V& per_length, const Slopes<V>& slopes) {
  const V after = per_length * slopes.after, gain = per_length * slopes.gain;
  const auto pull = [&](const Edge<V>& edge) BK_INLINE_LAMBDA {
    return after * (select(edge.reaches(), V(1), edge.minor) / (edge.minor + 1));
  };
  const V low = pull(lo), high = pull(hi);
  return {{low - gain, gain - high}, {-low, high}};
}

template <class V>
struct TemperatureGradient {
  V tau;
  V nu;
};

template <class V, class BodyExcess, class BladeExcess>
struct Cut {
  const Body<V, BodyExcess>& body;
  const Region<V, BladeExcess>& blade;
  const Temperatures<V>& temperatures;
  Edge<V> lo;
  Edge<V> hi;
  V corner_bits;  // log2 of the growth in mass
  Ratio<V, !std::is_same_v<BodyExcess, NoExcess>> ratio;

  BK_INLINE Cut(const Body<V, BodyExcess>& whole, const Region<V, BladeExcess>& by,
                const Temperatures<V>& temps)
      : body(whole),
        blade(by),
        temperatures(temps),
        lo(blade.lo - body.region.lo, relative_mass(blade.lo_excess, body.region.lo_excess), temps),
        hi(body.region.hi - blade.hi, relative_mass(blade.hi_excess, body.region.hi_excess), temps),
        corner_bits(corner_bits_of(joint_growth(lo.growth, hi.growth), temps)),
        ratio(body.whole, body.rough, mul_add(corner_bits, temps.blur, hard_loss(lo, hi, temps)),
              temps.softness) {}

  // What is left. Its excesses hold only if the body was a single box.
  BK_INLINE Body<V, V> remainder() const {
    return {{at_least(body.region.lo, blade.lo), at_most(body.region.hi, blade.hi), lo.growth,
             hi.growth},
            mul_add(corner_bits, temperatures.blur, body.blur),
            body.whole,
            ratio.after};
  }

  BK_INLINE auto exact() const {
    return [this]() BK_INLINE_LAMBDA {
      return Shrink<V>(body.side(temperatures), remainder().side_bits(temperatures), ratio.loss,
                       temperatures.softness);
    };
  }
  BK_INLINE void multiply_into(RatioProduct<V>& product) const { product.multiply(ratio, exact()); }
  BK_INLINE Slopes<V> slopes() const { return ratio.slopes(exact()); }

  template <class... Later>
  BK_INLINE CutGradient<V> gradient(const V& weight, const Slopes<V>& slopes,
                                    const Later&... later) const {
    return cut_gradient(lo, hi, weight, slopes, temperatures, later...);
  }

  // The same for the temperatures, with the soft corners of the body and the blade held fixed.
  template <class... Later>
  BK_INLINE TemperatureGradient<V> temperature_gradient(const V& weight, const Slopes<V>& slopes,
                                                        const V& shift_per_tau,
                                                        const Later&... later) const {
    const V per_length = saturate(weight * temperatures.side_scale);
    const V low = lo.entropy(), high = hi.entropy();
    const V own = -per_length * mul_add(slopes.after, low + high, shift_per_tau * slopes.gain);
    return {(own + ... + (later.lo * low - later.hi * high)),
            weight * (ratio.temperature_slope(slopes, exact()) * temperatures.inverse_nu())};
  }
};

}  // namespace boxkernels::BK_TARGET
