"""The Gemini API, Vertex AI and the google-genai SDK."""
