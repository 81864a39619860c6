//go:build !linux || asyncmsgr_portable

package chunkpool

// An arena, on systems other than Linux, takes each region from the Go heap, and
// leaves a dropped one to the garbage collector. No device registers memory there,
// so it needs no file and no fixed range of addresses.
type arena struct{}

func newArena(int) (*arena, error) { return &arena{}, nil }

func (*arena) carve(int) (offset int, ok bool) { return 0, true }
func (*arena) bytes(_, size int) []byte        { return make([]byte, size) }
func (*arena) restore(_, _ int)                {}
func (*arena) file() int                       { return -1 }
func (*arena) closeFile()                      {}
func (*arena) unmap()                          {}

func makeHuge([]byte) bool { return false }
