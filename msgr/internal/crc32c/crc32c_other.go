//go:build !amd64

package crc32c

// Update returns crc with p added.
func Update(crc uint32, p []byte) uint32 { return updatePortably(crc, p) }
