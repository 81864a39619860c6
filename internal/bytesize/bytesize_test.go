package bytesize_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/asyncmsgr/asyncmsgr/internal/bytesize"
)

func TestText(t *testing.T) {
	for n, want := range map[int64][2]string{
		0:             {"0 B", "0 B"},
		1023:          {"1023 B", "1023 B"},
		1024:          {"1 KiB", "1 KiB"},
		1500:          {"1.5 KiB", "1500 B"},
		1<<20 - 1:     {"1 MiB", "1048575 B"},
		3 << 19:       {"1.5 MiB", "1536 KiB"},
		-4096:         {"-4 KiB", "-4 KiB"},
		math.MinInt64: {"-8 EiB", "-8 EiB"},
	} {
		assert.Equal(t, want, [2]string{bytesize.About(n), bytesize.Exact(n)})
	}
	assert.Equal(t, "13 B", bytesize.About(12.6))
	assert.Equal(t, "16 EiB", bytesize.About(uint64(math.MaxUint64)))
}
