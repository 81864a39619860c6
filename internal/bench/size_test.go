package bench

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestParseSize(t *testing.T) {
	for text, want := range map[string]Size{
		"0": 0, "64": 64, "64B": 64, "64 bytes": 64, "010": 10,
		"4k": 4096, "4K": 4096, "4KiB": 4096, "4kb": 4096, "4Ki": 4096, " 4 KIB\r\n": 4096, "4\u00a0KiB": 4096,
		"4 MB": 4 << 20, "4m": 4 << 20, "1.5M": 3 << 19, "0.25g": MaxSize,
	} {
		got, err := ParseSize(text)
		assert.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
	for text, want := range map[string]string{
		"": "not a size", "k": "not a size", "-1": "not a size", "4x": "not a size", "1e3": "not a size",
		"4,096": "not a size", "4ib": "not a size", "4 k b": "not a size",
		"4.000": "whole number", "0.1k": "whole number",
		"257M": "limit of 256 MiB", "99999999999999999999999g": "limit of 256 MiB",
	} {
		_, err := ParseSize(text)
		assert.ErrorContains(t, err, want, text)
	}
}

func FuzzParseSize(f *testing.F) {
	f.Add("4 KiB")
	f.Add("1.5m")
	f.Fuzz(func(t *testing.T, text string) {
		size, err := ParseSize(text)
		if err != nil {
			return
		}
		again, err := ParseSize(size.String())
		require.NoError(t, err)
		require.Equal(t, size, again)
	})
}
