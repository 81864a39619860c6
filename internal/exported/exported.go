// Package exported lists our API for tests. Its own test keeps a name from being
// exported by accident, since each is promised for good.
package exported

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const module = "github.com/asyncmsgr/asyncmsgr"

// Without returns the lines that are not among the others.
func Without(lines, others []string) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(others, line) })
}

// API returns a line for each exported name, field and method.
func API(t *testing.T) (lines []string) {
	cmd := exec.CommandContext(t.Context(), "go", "list", "-export", "-f", `{{if ne .Name "main"}}{{.ImportPath}} {{.Export}}{{end}}`,
		module+"/bench/...", module+"/chunkpool", module+"/eventloop", module+"/msgr/...")
	cmd.Stderr = t.Output()
	output, err := cmd.Output()
	require.NoError(t, err)
	exports := map[string]string{}
	for line := range strings.Lines(string(output)) {
		if path, file, _ := strings.Cut(strings.TrimSpace(line), " "); file != "" && !strings.Contains(path, "/internal/") {
			exports[path] = file
		}
	}
	packages := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
	for path := range exports {
		p, err := packages.Import(path)
		require.NoError(t, err)
		for _, name := range p.Scope().Names() {
			if object := p.Scope().Lookup(name); object.Exported() {
				name = strings.TrimPrefix(path, module+"/") + "." + name
				for _, about := range describe(object) {
					lines = append(lines, name+about)
				}
			}
		}
	}
	slices.Sort(lines)
	return lines
}

func describe(object types.Object) (lines []string) {
	if _, isType := object.(*types.TypeName); !isType {
		if c, ok := object.(*types.Const); ok {
			return []string{fmt.Sprintf(" %s = %s", spell(c.Type()), c.Val().ExactString())}
		}
		return []string{" " + spell(object.Type())}
	}
	withMethods := types.Type(types.NewPointer(object.Type()))
	switch under := object.Type().Underlying().(type) {
	case *types.Struct:
		lines = append(lines, " struct")
		for i := range under.NumFields() {
			if field := under.Field(i); field.Exported() {
				lines = append(lines, strings.TrimRight(fmt.Sprintf(".%s %s %s", field.Name(), spell(field.Type()), under.Tag(i)), " "))
			}
		}
	case *types.Interface:
		// One more method would break each implementation.
		lines, withMethods = append(lines, fmt.Sprintf(" interface of %d", under.NumMethods())), under
	default:
		lines = append(lines, " "+spell(under))
	}
	for method := range types.NewMethodSet(withMethods).Methods() {
		if method.Obj().Exported() {
			lines = append(lines, "."+method.Obj().Name()+" "+spell(method.Obj().Type()))
		}
	}
	return lines
}

// spell leaves out the names of a function's parameters, which may change.
func spell(t types.Type) string {
	if f, ok := t.(*types.Signature); ok {
		t = types.NewSignatureType(nil, nil, nil, unnamed(f.Params()), unnamed(f.Results()), f.Variadic())
	}
	return types.TypeString(t, (*types.Package).Name)
}

func unnamed(tuple *types.Tuple) *types.Tuple {
	var all []*types.Var
	for v := range tuple.Variables() {
		all = append(all, types.NewParam(token.NoPos, nil, "", v.Type()))
	}
	return types.NewTuple(all...)
}
