// Tells the page that asked for a proof of identity that it has been given.

new BroadcastChannel("proof").postMessage("proved");
setTimeout(close, 500); // A tab that closes at once can take its message with it.
