// Package crc32c computes CRC-32C as msgr2 uses it, with no inversion on the way
// in or out.
//
// Every payload passes through it at both ends. On amd64 it spares a short input
// the layers of hash/crc32, and folds a long one with the widest carry-less
// multiplication that the processor has.
package crc32c

import "hash/crc32"

var table = crc32.MakeTable(crc32.Castagnoli)

func updatePortably(crc uint32, p []byte) uint32 { return ^crc32.Update(^crc, table, p) }
