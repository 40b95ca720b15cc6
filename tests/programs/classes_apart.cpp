// Compiled once with DEFINE and once without. That second unit only declares the classes.
#include <string>

#define CELL(members) struct Cell { Cell(); virtual long weight() const; members };
namespace ocean { CELL(double salt; long depth;) }
namespace air { CELL(long height; double heat;) }
struct Abroad { Abroad(); virtual long weight() const; long secret; }; // as if from a library
struct Cloud : air::Cell { double rain; };
struct Visitor : Abroad { std::string name; double days; };

#ifdef DEFINE
ocean::Cell::Cell() {}
long ocean::Cell::weight() const { return depth; }
air::Cell::Cell() {}
long air::Cell::weight() const { return height; }
#else
extern "C" double salt(ocean::Cell *cell) { return cell->salt; }
extern "C" double heat(air::Cell *cell) { return cell->heat; }
extern "C" double rain(Cloud *cloud) { return cloud->rain; }
extern "C" double days(Visitor *visitor) { return visitor->days; }
Cloud cloud;
Visitor visitor;
#endif
