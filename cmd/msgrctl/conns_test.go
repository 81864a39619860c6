package main

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestConnsAndTopSayWhoAPeerIsAndWhere(t *testing.T) {
	var conns []conn
	require.NoError(t, json.Unmarshal([]byte(`[
		{"id": 1, "target": "10.0.0.7:0", "state": "open",
		 "peer": {"name": "client.?", "identity": "client.backup", "auth": 2, "secure": true},
		 "socket": {"stack": "rdma", "provider": "shm", "fallback": "verbs: no device", "remote": "10.0.0.7:51234"}},
		{"id": 2, "target": "osd-3:6800", "state": "open",
		 "peer": {"name": "osd.3", "identity": "spiffe://store/osd", "auth": 861097044, "lossless": true},
		 "socket": {"stack": "tcp", "fallback": "the peer dialled with TCP", "remote": "10.0.0.3:6800"}}
	]`), &conns))

	var table strings.Builder
	require.NoError(t, showConns(&table, conns))
	assert.Regexp(t, `1 +client.backup +10.0.0.7:51234 +open +rdma/shm +lossy,secure,cephx `, table.String())
	assert.Regexp(t, `2 +spiffe://store/osd \(osd.3\) +osd-3:6800 via 10.0.0.3:6800 +open +tcp \(fallback\) +lossless,mtls `, table.String())

	top := newReport(sample{}, sample{taken: time.Now(), conns: conns}, 2, 0)
	assert.Regexp(t, `1 +client.backup +open .* rdma/shm +10.0.0.7:51234\n`, top.String())
	assert.Equal(t, "client.backup", top.Conns[0].Identity)
}
