package multipath_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/msgr/multipath"
)

func TestParsePolicy(t *testing.T) {
	for want, spellings := range map[multipath.Policy][]string{
		multipath.RoundRobin:  {"round-robin", "rr", "0", "Round-Robin\n", " RR "},
		multipath.MinInflight: {"min-inflight", "mi", "1", "MIN-INFLIGHT", "\t1\r\n"},
		multipath.MinLatency:  {"min-latency", "ml", "2", "  Ml\n"},
	} {
		for _, text := range spellings {
			got, err := multipath.ParsePolicy(text)
			require.NoError(t, err)
			assert.Equal(t, want, got, "%q", text)
		}
	}
	for _, text := range []string{"", "min", "rrx", "r r", "3", "-1", "+1", "01", "round-robin2", "min_latency", "mİ", "rr\x00"} {
		_, err := multipath.ParsePolicy(text)
		assert.ErrorContains(t, err, "the choices are round-robin (rr, 0), min-inflight (mi, 1), min-latency (ml, 2)", "%q", text)
	}
}

func TestPolicyStatus(t *testing.T) {
	assert.Equal(t, "round-robin (RR: 0)", multipath.RoundRobin.Status())
	assert.Equal(t, "min-inflight (MI: 1)", multipath.MinInflight.Status())
	assert.Equal(t, "min-latency (ML: 2)", multipath.MinLatency.Status())
	assert.Equal(t, "policy(3)", multipath.Policy(3).Status())
}

func TestPolicyAsJSON(t *testing.T) {
	text, err := json.Marshal(multipath.MinLatency)
	require.NoError(t, err)
	assert.Equal(t, `"min-latency"`, string(text))

	var policy multipath.Policy
	require.NoError(t, json.Unmarshal(text, &policy))
	assert.Error(t, json.Unmarshal([]byte(`"min"`), &policy))
	assert.Equal(t, multipath.MinLatency, policy)
}
