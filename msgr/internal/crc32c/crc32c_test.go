package crc32c

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
)

func TestItAgreesWithTheStandardLibrary(t *testing.T) { agreesWithTheStandardLibrary(t, Update) }

func agreesWithTheStandardLibrary(t *testing.T, update func(uint32, []byte) uint32) {
	r := testenv.Rand(t)
	data := make([]byte, 3<<20)
	for i := range data {
		data[i] = byte(r.Uint32())
	}
	check := func(n int) {
		p, crc := data[r.IntN(64):][:n], r.Uint32()
		require.Equal(t, updatePortably(crc, p), update(crc, p), "%d bytes", n)
	}
	for n := range 2000 {
		check(n)
	}
	for range 20 {
		check(r.IntN(len(data) - 64))
	}
}

func BenchmarkUpdate(b *testing.B) {
	for _, size := range []int{41, 4096, 256 << 10, 256 << 20} {
		data := bytes.Repeat([]byte{1}, size)
		for name, update := range map[string]func(uint32, []byte) uint32{"ours": Update, "standard": updatePortably} {
			b.Run(fmt.Sprint(size, "/", name), func(b *testing.B) {
				b.SetBytes(int64(size))
				for b.Loop() {
					update(0, data)
				}
			})
		}
	}
}
