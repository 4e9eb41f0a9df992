#include "colldiag/model/coverage.hpp"

#include "colldiag/base/text.hpp"

namespace colldiag {
namespace {

/// Calls `visit` with the shape's member for a dimension.
template <class Shape, class Visitor>
auto with_member(Shape& shape, Dimension dimension, Visitor visit) {
  switch (dimension) {
    case Dimension::collective:
      return visit(shape.collective);
    case Dimension::type:
      return visit(shape.type);
    case Dimension::reduction:
      return visit(shape.reduction);
    case Dimension::root:
      return visit(shape.root);
    case Dimension::placement:
      return visit(shape.placement);
    case Dimension::alignment:
      return visit(shape.alignment);
    case Dimension::size:
      break;
  }
  return visit(shape.size);
}

}  // namespace

std::optional<int> CallShape::value(Dimension dimension) const {
  if ((dimension == Dimension::reduction && !reduces(collective)) ||
      (dimension == Dimension::root && !has_root(collective)) ||
      (dimension == Dimension::placement && !works_in_place(collective)))
    return std::nullopt;
  return with_member(*this, dimension, [](auto member) { return static_cast<int>(member); });
}

CallShape CallShape::with(Dimension dimension, int number) const {
  CallShape shape = *this;
  with_member(shape, dimension, [number]<class Enum>(Enum& member) { member = static_cast<Enum>(number); });
  if (!reduces(shape.collective)) shape.reduction = Reduction::sum;
  if (!has_root(shape.collective)) shape.root = Root::first;
  if (!works_in_place(shape.collective)) shape.placement = Placement::out_of_place;
  return shape;
}

std::string CallShape::words() const {
  std::vector<std::string> parts;
  for (const Dimension dimension : kDimensions) {
    const std::optional<int> number = value(dimension);
    const bool is_usual =
        number == 0 && (dimension == Dimension::placement || dimension == Dimension::alignment);
    if (number && !is_usual)
      parts.push_back((dimension == Dimension::root ? "root-" : "") + value_name(dimension, *number));
  }
  return join(parts, " ");
}

std::string value_name(Dimension dimension, int number) {
  const CallShape any;
  return with_member(any, dimension,
                     [number]<class Enum>(Enum) { return std::string(name_of(static_cast<Enum>(number))); });
}

int rank_of(Root root, int ranks) {
  return root == Root::first ? 0 : root == Root::middle ? ranks / 2 : ranks - 1;
}

}  // namespace colldiag
