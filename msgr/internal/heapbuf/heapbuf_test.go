package heapbuf_test

import (
	"reflect"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/heapbuf"
)

func TestABufferHasItsSizeAndALargeOneStartsOnAPage(t *testing.T) {
	r := testenv.Rand(t)
	for range 500 {
		n := r.IntN(1 << r.IntN(22))
		buf := heapbuf.Get(n)
		require.Equal(t, n, buf.Len())
		if n >= 4096 {
			require.Zero(t, reflect.ValueOf(buf.Bytes()).Pointer()%4096, "%d bytes", n)
		}
		buf.Release()
	}
}
