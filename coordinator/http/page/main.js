import { startChat } from "./chat.js";
import { watchServer } from "./live.js";

startChat();
watchServer();
