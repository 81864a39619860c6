//go:build !linux || asyncmsgr_portable

package chunkpool

// An arena, on systems other than Linux, takes each region from the Go heap, and
// leaves a dropped one to the garbage collector. No device registers memory there,
// so it needs no file and no fixed range of addresses.
type arena struct{ privacy privacy }

type file struct{}

func newArena(int) (*arena, error) { return &arena{}, nil }

func (*arena) carve(int) (offset int, ok bool) { return 0, true }
func (*arena) bytes(_, size int) []byte        { return make([]byte, size) }
func (*arena) restore(_, _ int)                {}
func (*arena) fileAt(int) *file                { return nil }
func (*arena) closeFile()                      {}
func (*arena) unmap()                          {}

func (*file) locate(int) (fd, within int) { return -1, 0 }

func makeHuge([]byte) bool { return false }
