// Package bytesize writes numbers of bytes as text, in powers of 1024.
package bytesize

import (
	"math"
	"strconv"
)

var units = [...]string{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"}

// About gives n to one decimal of its largest unit, as "512 B", "1.5 KiB" or "64 MiB".
func About[T ~int | ~int64 | ~uint64 | ~float64](n T) string {
	value, unit := math.Round(float64(n)), 0
	for ; math.Abs(value) >= 1023.95 && unit < len(units)-1; unit++ {
		value /= 1024
	}
	return strconv.FormatFloat(math.Round(value*10)/10, 'f', -1, 64) + " " + units[unit]
}

// Exact gives n in the largest unit that divides it, as "1500 B" or "1536 KiB".
func Exact[T ~int | ~int64](n T) string {
	value, unit := int64(n), 0
	for ; value != 0 && value%1024 == 0; unit++ {
		value /= 1024
	}
	return strconv.FormatInt(value, 10) + " " + units[unit]
}
