#include "training/rule.h"

#include <cmath>

namespace dispatch {
namespace {

_object* const kEps = Value::intern("eps");
_object* const kWeightDecay = Value::intern("weight_decay");
_object* const kBetas[] = {Value::intern("beta1"), Value::intern("beta2")};
_object* const kSeed = Value::intern("seed");
_object* const kNumber = Value::intern("number");

}  // namespace

Rule rule_named(const std::string& name) {
  if (name == "adagrad") return Rule::kAdagrad;
  if (name == "rowwise_adagrad") return Rule::kRowwiseAdagrad;
  require(name == "sgd" || name == "adam", "a known optimizer");
  return name == "adam" ? Rule::kAdam : Rule::kSgd;
}

RuleSettings::RuleSettings(Rule named, bool is_coupled, Value step)
    : rule(named),
      seed(step.member(kSeed).integer()),
      number(step.member(kNumber).integer()),
      eps(static_cast<float>(step.member(kEps).real())),
      weight_decay(static_cast<float>(step.member(kWeightDecay).real())),
      decays_gradient(weight_decay != 0 && is_coupled),
      decays_weight(weight_decay != 0 && !is_coupled) {
  if (rule == Rule::kRowwiseAdagrad && weight_decay != 0) rule = Rule::kDecayedRowwiseAdagrad;
  for (int slot = 0; slot < 2; ++slot) {
    const double beta = step.member(kBetas[slot]).real();
    kept[slot] = static_cast<float>(beta);
    added[slot] = static_cast<float>(1 - beta);
    corrections[slot] = static_cast<float>(1 / (1 - std::pow(beta, static_cast<double>(number))));
  }
}

}  // namespace dispatch
