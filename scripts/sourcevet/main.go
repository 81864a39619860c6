// Command sourcevet is go vet that reads dependencies from source. For another
// system, go vet would first compile the standard library and all else that is
// imported, which takes many times as long.
package main

import (
	"golang.org/x/tools/go/analysis/multichecker"
	"golang.org/x/tools/go/analysis/suite/vet"
)

func main() { multichecker.Main(vet.Suite...) }
