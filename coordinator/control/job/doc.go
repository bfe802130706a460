// Package job runs work that takes many moves, such as a drain or a rebalance.
//
// A job is an object with a step for each VM. Its progress follows from comparing the steps with the state, so a new leader
// carries on where the last one was. Plans are made outside the leader's turn and are only advice: each step is judged
// again before it begins.
package job
